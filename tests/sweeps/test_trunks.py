"""Runs share the rounds before their attacks, and lose nothing by it."""

import numpy as np
import pytest

import fedpoison as fp
from fedpoison.clients import Attack, Knowledge
from fedpoison.strategies import Aggregate, FoolsGold, Mean
from fedpoison.sweeps.execute.runner import run_cells
from fedpoison.sweeps.execute.trunks import trunks
from fedpoison.sweeps.plan.sweep import Cell
from fedpoison.sweeps.store.runs import Runtime, Store
from tests.pictures import experiment, same
from tests.spies import Log

PLAYED, FAILING = Log(), Log()
ATTACKS = [
    {"attack": "dba", "attack_rounds": {"first": 7}},
    {"attack": "a3fl(poison=tuned(passes=1))", "attack_rounds": [7, 8]},
    {"attack": "optimal+ipm", "attack_rounds": {"first": 4}},
    {"attack": "backdoor(size=2)", "attack_rounds": [7], "level": "data"},
    {"attack": "neurotoxin", "attack_rounds": "never"},
    {"attack": None},
]
SHARED = {"sampled": 6, "placed": 2, "momentum": 0.5, "rounds": 9, "evaluate_every": 2}


class Counted(FoolsGold):
    def aggregate(self, gradients, state, context):
        if context.stream == "rule":
            PLAYED.entries.append(context.round)
            if len(PLAYED.entries) in FAILING.entries:
                raise KeyboardInterrupt
        return super().aggregate(gradients, state, context)


def cells(**shared):
    shared = SHARED | {"strategy": Counted, "optimizer": {"name": "nadam", "lr": 0.05}} | shared
    return [Cell({"attack": i}, experiment(**shared, **own)) for i, own in enumerate(ATTACKS)]


def stored(folder):
    """Every array of every file, as bytes, but for the times."""
    files = {path.name: dict(np.load(path)) for path in (folder / "runs").iterdir()}
    return {
        name: {key: array.tobytes() for key, array in arrays.items() if key != "rule_seconds"}
        for name, arrays in files.items()
    }


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    for cell in cells():
        assert not run_cells([cell], Store(folder), Runtime(), 1).failures
    return stored(folder)


@pytest.fixture(autouse=True)
def _forget():
    PLAYED.entries.clear()
    FAILING.entries.clear()


def test_shared_rounds_are_played_once_and_give_the_same_bytes(alone, tmp_path):
    PLAYED.entries.clear()
    run_cells(cells(), Store(tmp_path), Runtime(), 1)
    assert stored(tmp_path) == alone
    assert np.bincount(PLAYED.entries)[1:].tolist() == [1, 1, 1, 2, 2, 2, 5, 5, 6]


@pytest.mark.parametrize("kills", [{3}, {6, 8}, {10, 13, 19}])
def test_a_stateful_defence_that_is_killed_resumes_in_a_trunk_or_a_branch(
    alone, tmp_path, monkeypatch, kills
):
    monkeypatch.setenv("FEDPOISON_CHECKPOINT_SECONDS", "0")
    PLAYED.entries.clear()
    FAILING.entries.extend(kills)
    for _ in kills:
        with pytest.raises(KeyboardInterrupt):
            run_cells(cells(), Store(tmp_path), Runtime(), 1)
    run_cells(cells(), Store(tmp_path), Runtime(), 1)
    assert stored(tmp_path) == alone
    assert len(PLAYED.entries) == 25 + len(kills)


def test_six_attacks_from_round_600_of_620_play_725_rounds():
    late = {"rounds": 620, "attack_rounds": {"first": 600}}
    runs = {
        str(k): Cell({}, experiment(attack=f"backdoor(size={k + 1})", **late)) for k in range(6)
    }
    (trunk,) = trunks(runs).values()
    assert trunk.rounds + sum(620 - shared for shared in trunk.branches.values()) == 725


@pytest.mark.parametrize(
    "other",
    [{"seed": 1}, {"poisons": 3}, {"strategy": "cwmed"}, {"sampled": 5}, {"attack_rounds": "all"}],
)
def test_runs_that_differ_before_their_attacks_share_nothing(other):
    first = experiment(attack="dba", attack_rounds=[4])
    assert trunks({"a": Cell({}, first), "b": Cell({}, first.replace(attack="alie"))})
    assert not trunks({"a": Cell({}, first), "b": Cell({}, first.replace(**other))})


class Unstorable(Mean):
    def aggregate(self, gradients, state, context):
        return Aggregate(gradients.mean(), state=object())


class BadTest(Attack):
    knows = Knowledge.OWN_DATA

    def data(self, view, samples):
        return samples

    def success_set(self, test, data):
        raise ZeroDivisionError


@pytest.mark.parametrize(
    ("shared", "second"),
    [({"strategy": Unstorable}, "alie"), ({"optimizer": {"lr": 1e200}}, "alie"), ({}, BadTest)],
    ids=["a state that no checkpoint holds", "diverging", "another's fault"],
)
def test_where_a_trunk_ends_too_soon_its_runs_go_on_alone(tmp_path, shared, second):
    runs = [experiment(attack=a, attack_rounds=[5], **shared) for a in ("dba", second)]
    outcome = run_cells([Cell({}, e) for e in runs], Store(tmp_path), Runtime(), 1)
    assert len(outcome.failures) == (second is BadTest)
    assert same(outcome.store.load(outcome.runs[0][1]), fp.run(runs[0], device="cpu"))
    assert not any(tmp_path.glob("runs/*.checkpoint"))


def test_probing_leaves_a_rule_s_state_as_it_was():
    class Sending(Attack):
        knows = Knowledge.HONEST_GRADIENTS | Knowledge.DEFENCE
        probes: int

        def gradients(self, view):
            for scale in range(self.probes):
                view.probe(scale * view.parameters)
            if self.probes:
                view.diagnostics["foreseen"] = view.probe(-view.honest.mean()).norm()
            return -view.honest.mean()

    probing, blind = (
        fp.run(experiment(strategy="foolsgold", sampled=6, placed=2, attack=Sending(probes=k)))
        for k in (3, 0)
    )
    assert probing.parameters.equal(blind.parameters)
    np.testing.assert_allclose(probing.history["foreseen"], probing.history["aggregate_norm"])


def test_a_trunk_has_its_runs_own_rule_and_keeps_a_diagnostic_apart_from_their_metrics(tmp_path):
    class Told(Mean):
        told: int = 0

        def with_default_f(self, poisons):
            return self.replace(told=poisons)

        def aggregate(self, gradients, state, context):
            return Aggregate(gradients.mean() / self.told, diagnostics={"attack_success": 7})

    way = {"strategy": Told, "sampled": 6, "placed": 1, "attack_rounds": [4]}
    runs = [experiment(attack=attack, **way) for attack in ("dba", "ipm")]
    outcome = run_cells([Cell({}, e) for e in runs], Store(tmp_path), Runtime(), 1)
    for e, (_, key) in zip(runs, outcome.runs, strict=True):
        assert same(outcome.store.load(key), fp.run(e, device="cpu"))
