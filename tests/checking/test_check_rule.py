"""`check` passes every rule of ours, and names the fault of each rule that has one."""

import ast
from pathlib import Path

import pytest
import torch

import fedpoison as fp
from fedpoison.checking.verdict import judged
from fedpoison.clients import IPM
from fedpoison.gradients import Dense
from fedpoison.strategies import Aggregate, Claims, Rule, TolerantRule

CHAINS = [
    *("nnm+cwtm", "arc+geomed", "bucketing+cwmed", "rlr+cwmed", "mean(weighted=true)"),
    *("fldetector(start=1, window=2)+centered-clipping", "cwtm(f=4)"),
]


@pytest.mark.parametrize("name", [*sorted(Rule.built_in()), *CHAINS])
@pytest.mark.long
def test_every_built_in_rule_keeps_the_contract(name):
    assert len(fp.check_rule(name.replace("deepsight", "deepsight(draws=1)")).findings) == 12


def rule_of(answer, base=Rule, **declared):
    def aggregate(self, gradients, state, context):
        result = answer(gradients, state, context)
        return result if isinstance(result, Aggregate) else Aggregate(result)

    return type("Faulty", (base,), {"aggregate": aggregate, "__module__": __name__, **declared})


class KeepsAnOutlier(TolerantRule):
    def aggregate(self, gradients, state, context):
        return Aggregate(gradients.trimmed_mean(max(0, self.tolerated - 1)))


def in_place(gradients, state, context):
    state = torch.zeros(gradients.dim).double() if state is None else state
    return Aggregate(gradients.mean(), state=state.add_(1))


FAULTS = {
    "order of the rows": rule_of(lambda g, *_: g.row(0)),
    "f huge rows": KeepsAnOutlier,
    "changes the rows": rule_of(lambda g, *_: getattr(g, "_rows", g.dense()).mul_(2).mean(0)),
    "changes context.sizes": rule_of(lambda g, _, c: g.weighted_sum(c.sizes.div_(c.sizes.sum()))),
    "changes its state": rule_of(in_place),
    "when it is asked again": rule_of(lambda g, *_: g.mean() + torch.rand(1)),
    "draws_at_random": rule_of(lambda g, _, c: g.mean() + torch.rand(1, generator=c.generator)),
    "with the ids": rule_of(lambda g, _, c: g.row(int(c.ids.argmin()))),
    "linear model's factors": rule_of(lambda g, *_: g.mean() * (1 + isinstance(g, Dense))),
    "if every row is": rule_of(lambda g, *_: g.mean() / g.deviation()),
    "every row is [": rule_of(lambda g, *_: g.mean() / 2, claims=Claims.UNANIMOUS),
    "if every row is [0], ": rule_of(lambda g, *_: g.mean() * (1 / float(g.norms().max() > 0))),
    "fits in no checkpoint": rule_of(lambda g, *_: Aggregate(g.mean(), state=object)),
    "from a saved copy": rule_of(
        lambda g, s, c: Aggregate(g.mean() + (0 if s is None else s.nan_to_num(9)), c.parameters)
    ),
    "ZeroDivisionError": rule_of(lambda *_: 1 / 0),
    "not a tensor of shape": rule_of(lambda g, *_: g.mean()[None]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named(fault):
    with pytest.raises(AssertionError) as raised:
        fp.check_rule(FAULTS[fault])
    failed = [
        part for part in str(raised.value).split("FAILED")[1:] if fault in part.split("\nok")[0]
    ]
    assert failed, raised.value


def test_dnc_is_right_not_to_claim_a_bound():
    rows = torch.tensor([[1e28], [1e30], [1], [2], [3]])
    assert Rule.resolve("dnc(f=2)")(rows) > 1e27


def test_a_rule_that_needs_an_attacker_fails_at_f_0():
    class OverF(TolerantRule):
        def aggregate(self, gradients, state, context):
            return Aggregate(gradients.median() * self.tolerated / self.tolerated)

    assert [f.name for f in judged(OverF, 1).findings if f.fault] == ["takes f = 0"]


@pytest.mark.parametrize(("fault", "rows"), [("order of the rows", 2), ("f huge rows", 3)])
def test_a_failure_shows_the_smallest_input(fault, rows):
    (finding,) = (own for own in judged(FAULTS[fault], 4).findings if own.fault)
    assert torch.tensor(ast.literal_eval(str(finding).splitlines()[-1].strip())).shape == (rows, 1)


def test_kappa_lies_between_the_bounds_of_allouah_et_al():
    least = 2 / (11 - 2 * 2)  # f/(n − 2f), which holds for every rule
    assert least <= fp.check_rule("cwtm").kappa <= 6 * least * (1 + least)
    assert least <= fp.check_rule("cwmed").kappa <= 4 * (1 + least) ** 2
    assert fp.check_rule("mean").kappa > 1e9


def test_the_command_exits_with_1_for_a_finding_and_2_for_bad_input(cli):
    Path("mine.py").write_text(
        "from fedpoison.strategies import Rule\n"
        "class Mine(Rule):\n"
        "    def aggregate(self, gradients, state, context):\n"
        "        raise SystemExit(3)\n"
    )
    good, faulty, unknown = (cli("check", rule) for rule in ("cwmed", "mine.py:Mine", "cwmde"))
    assert [own.exit_code for own in (good, faulty, unknown)] == [0, 1, 2]
    assert "a lower bound" in good.output
    assert "mine.py, line 4" in faulty.output


def test_an_attack_is_told_to_be_one():
    with pytest.raises(fp.ConfigError, match="IPM is no strategy, but of the kind 'attack'"):
        fp.check_rule(IPM)
