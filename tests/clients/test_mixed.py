from fractions import Fraction

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fedpoison as fp
from fedpoison.clients import Attack, Knowledge, Mixed
from fedpoison.rounds.federation import Federation
from tests.laws.generated import pictures
from tests.spies import CPU, ENGINES, attackers_reply, by_messages, honest_reply, resumed

IMAGES = {"data": pictures(), "model": "mlp(width=4)", "sources": 9, "batch": 4, "dtype": "float64"}


def mixed(*attacks, shares=None):
    return {"name": "mixed", "attacks": list(attacks), "shares": shares}


class Counting(Attack):
    knows = Knowledge.HONEST_GRADIENTS | Knowledge.DEFENCE

    def gradients(self, view):
        view.diagnostics["turns"] = view.state["turns"] = view.state.get("turns", 0) + 1
        view.diagnostics["rows"] = len(view.answer(view.parameters).weights)
        view.diagnostics["drawn"] = torch.rand((), generator=view.generator)
        view.diagnostics["weight"] = view.weight
        return view.parameters


@settings(max_examples=60, derandomize=True, database=None)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.integers(36, 500))
def test_each_attacker_is_in_one_group_whose_size_is_its_share_rounded(shares, count):
    groups = Mixed(attacks=["ipm"] * len(shares), shares=shares).groups(count)
    assert [place for _, places in groups for place in places] == [*range(count)]
    for share, (_, places) in zip(shares, groups, strict=True):
        assert abs(len(places) - Fraction(count * share, sum(shares))) < 1


@pytest.mark.parametrize(
    "changes",
    [{}, {"compromised": True}, {"partition": "shards"}, {"local": {"epochs": 1}}],
    ids=str,
)
def test_each_group_sends_what_its_attack_would_from_its_own_data(changes):
    def sent(attack):
        federation = Federation(
            fp.Experiment(**IMAGES, attack=attack, poisons=4, **changes).setup, CPU
        )
        start = federation.parameters_at("untrained")
        return attackers_reply(federation, start).rows.dense(), honest_reply(federation, start).rows

    rows, honest = sent(mixed("ipm(scale=3)", "label-flip", shares=[1, 3]))
    torch.testing.assert_close(rows[0], -3 * honest.dense().mean(0))
    torch.testing.assert_close(rows[1:], sent("label-flip")[0][1:])


@ENGINES
def test_groups_share_no_state_no_random_numbers_and_no_probe(small, play):
    e = small(attack=mixed(Counting, Counting), poisons=5, sources=8, strategy="mean", rounds=3)
    last = resumed(e, play, after=1).history.loc[3]
    assert (last["group1.turns"], last["group2.turns"]) == (3, 3)
    assert (last["group1.rows"], last["group2.rows"]) == (8 + 3, 8 + 2)
    assert (last["group1.weight"], last["group2.weight"]) == (3 / 13, 2 / 13)
    assert last["group1.drawn"] != last["group2.drawn"]


@pytest.mark.parametrize(
    "changes",
    [
        {"sampled": 6, "sample_attackers": True, "momentum": 0.5},
        {
            "sampled": 7,
            "placed": 2,
            "attack_rounds": [2, 3, 5],
            "local": {"epochs": 1},
            "algorithm": "scaffold",
        },
        {"sources": None, "batch": 12},
        {"availability": 0.1, "strategy": "mean", "trace": True},
    ],
    ids=str,
)
def test_the_engines_agree(changes):
    attack = mixed(
        "optimal+alie", "backdoor(size=2)", mixed("gaussian", "sign-flip"), shares=[1, 1, 2]
    )
    e = fp.Experiment(
        **IMAGES | {"attack": attack, "poisons": 4, "strategy": "cwmed", "rounds": 5} | changes
    )
    found, expected = resumed(e, by_messages, after=2), fp.run(e)
    torch.testing.assert_close(found.parameters, expected.parameters)
    assert found.metrics == pytest.approx(expected.metrics)
    assert not e.trace or found.trace["source"].equals(expected.trace["source"])


def test_two_backdoors_are_tested_together():
    doors = [f"backdoor(size=2, target_class={wanted})" for wanted in (0, 1)]
    alone, other, both = (
        fp.run(fp.Experiment(**IMAGES, attack=attack, poisons=2, attack_rounds="never", rounds=9))
        for attack in (*doors, mixed(*doors))
    )
    labels = pictures().load(0).test.labels
    counts = [int((labels != wanted).sum()) for wanted in (0, 1)]
    hits = [
        run.metrics["attack_success"] * n for run, n in zip((alone, other), counts, strict=True)
    ]
    assert 0 < both.metrics["attack_success"] == pytest.approx(sum(hits) / sum(counts))


def test_each_group_has_its_target_and_its_poisoned_data(small):
    attack = mixed("takeover(target=opposite)", "label-flip")
    result = fp.run(small(attack=attack, level="data", poisons=4, rounds=2))
    assert (len(result.poisons), "target_distance" in result.metrics) == (4, True)
    rivals = small(attack=mixed("takeover(target=opposite)", "takeover(target=true)"), rounds=2)
    assert "target_distance" not in fp.run(rivals).metrics


def test_it_is_undelivered_only_if_every_group_s_attack_is(small):
    class Idle(Attack):
        def gradients(self, view):
            view.withhold()
            return view.parameters

    assert fp.run(small(attack=mixed(Idle, Idle), rounds=2)).status == "undelivered"
    with pytest.warns(UserWarning, match="a group of the attackers had no attack"):
        assert fp.run(small(attack=mixed(Idle, "ipm"), rounds=2)).status == "unconverged"


def test_a_benign_group_is_honest(small):
    e = small(attack="benign", sources=8, compromised=True, momentum=0.5, send="clip(radius=0.01)")
    torch.testing.assert_close(
        fp.run(e.replace(attack=mixed("benign", "benign"))).parameters, fp.run(e).parameters
    )


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        (mixed("ipm", "alie", shares=[1]), "2 attacks, but 1 shares"),
        (mixed("ipm", "alie", shares=[99, 1]), "none of 3 attackers to 'alie'"),
        (mixed("ipm", "alie", shares=[1, 0]), "greater than 0"),
        (mixed(), "needs a list of attacks"),
        (mixed("ipm", "auto"), "give it to `compare`"),
        (mixed("ipm", "backdoor"), "needs images"),
    ],
)
def test_a_wrong_mixture_is_refused(small, attack, message):
    with pytest.raises(fp.ConfigError, match=message):
        small(attack=attack)
