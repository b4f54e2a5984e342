from pathlib import Path

import pytest
import torch

import fedpoison as fp
from fedpoison.algorithms import Algorithm, FedSGD, Number, Vector
from fedpoison.strategies import Aggregate, Rule
from fedpoison.training.updates import UpdateTrainer
from tests.algorithms.loops import Plain, uneven
from tests.laws.generated import pictures
from tests.spies import ENGINES, Log, by_messages, resumed

FEDNOVA = f"{Path(__file__).parents[2]}/examples/fednova.py:FedNova"
SEEN = Log()


class Personal(Algorithm):
    """Each source goes on from its own model, and the server gets a random share of the change."""

    def train(self, sources):
        start = sources.recall("model", sources.parameters + 1)
        updates = sources.train(start=start)
        sources.remember("model", start - updates)
        shares = torch.stack([torch.rand((), generator=own) for own in sources.generators])
        return {"update": updates * shares[:, None]}


class Watching(Rule):
    def aggregate(self, gradients, state, context):
        SEEN.entries.append(sorted(context.reported["steps"].tolist()))
        return Aggregate(gradients.mean())


@ENGINES
def test_fednova_from_a_file_equals_a_plain_loop(play):
    experiment = uneven(algorithm=FEDNOVA, strategy="mean(weighted=true)", sampled=5)
    result = resumed(experiment, play, after=2)
    torch.testing.assert_close(result.parameters, Plain(experiment).fednova(), rtol=0, atol=1e-12)


@pytest.mark.parametrize("at_once", [1, 3, 8])
def test_each_source_may_have_its_own_start_memory_and_random_numbers(monkeypatch, at_once):
    monkeypatch.setattr(UpdateTrainer, "_at_once", lambda *_: at_once)
    plain = Plain(experiment := uneven(algorithm=Personal, sampled=6))
    model, models = plain.start, {}
    for round in range(1, 7):
        sent = []
        for source in plain.population.honest_in(round).tolist():
            update, _ = plain.trained(source, round, start := models.get(source, model + 1))
            models[source] = start - update
            sent.append(
                update * torch.rand((), generator=fp.torch_stream(0, "algorithm", round, source))
            )
        model = model - plain.combined(sent)
    for result in (fp.run(experiment), by_messages(experiment)):
        torch.testing.assert_close(result.parameters, model, rtol=0, atol=1e-12)


def test_a_correction_of_gradients_is_a_shifted_objective(small):
    class Ridge(FedSGD):
        def train(self, sources):
            return {"update": sources.train(correction=0.3 * sources.parameters)}

    experiment = small(sources=6, strategy="mean", attack=None, poisons=0)
    found, expected = (
        fp.run(experiment.replace(**own)) for own in ({"algorithm": Ridge}, {"ridge": 0.3})
    )
    torch.testing.assert_close(found.parameters, expected.parameters)


@pytest.mark.parametrize(
    ("attack", "theirs"),
    [
        ({"attack": "ipm"}, 3),
        ({"attack": "label-flip"}, 8),
        ({"attack": "backdoor(size=2, epochs=3)"}, 24),
    ],
    ids=["no data: the honest median", "its true count", "its own recipe's"],
)
def test_an_attacker_s_number(attack, theirs):
    SEEN.entries.clear()
    task = {"data": pictures(), "model": "softmax", "sources": 6, "batch": 4, "rounds": 1}
    recipe = {"local": {"epochs": 1}, "algorithm": FEDNOVA, "strategy": Watching}
    fp.run(fp.Experiment(**task, **recipe, **attack, poisons=1, poison_data={"size": 30}))
    assert SEEN.entries == [[3] * 6 + [theirs]]


def test_an_algorithm_cannot_tell_the_attackers_by_their_places():
    class Peeking(Algorithm):
        def aggregate(self, state, replies):
            SEEN.entries.append(int(replies.sizes.argmax()))
            return super().aggregate(state, replies)

    SEEN.entries.clear()
    attacked = {"attack": "ipm", "poisons": 1, "poison_data": {"size": 99}, "rounds": 1}
    for seed in range(8):
        fp.run(uneven(algorithm=Peeking, seed=seed, **attacked))
    assert len(set(SEEN.entries)) > 2


def test_a_run_with_an_algorithm_of_your_own_never_stops_early():
    class Same(Algorithm):
        pass

    experiment = uneven(batch=None, rounds=50, tolerance=0.5)
    assert fp.run(experiment).rounds < fp.run(experiment.replace(algorithm=Same)).rounds == 50


def test_numbers_that_leave_without_noise_have_no_epsilon():
    with pytest.raises(fp.ConfigError, match="report their steps with no noise"):
        uneven(algorithm=FEDNOVA, send="clip+noise(sigma=1, delta=1e-6)")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"train": lambda _, s: s.train()}, r"returned shape \(8, 4\), not a dict"),
        (
            {"train": lambda _, s: {"update": s.train()[0]}},
            r"'update' must be a tensor of shape \(8, 4\)",
        ),
        ({"train": lambda _, s: {"update": s.train(), "stpes": s.steps}}, "unknown part 'stpes'"),
        ({"train": lambda _, s: {"update": s.train(correction=s.steps)}}, "`correction` must have"),
        ({"train": lambda _, s: s.remember("x", s.parameters)}, "`remember` needs 8 rows"),
        (
            {"parts": {"extra": Vector()}, "train": lambda _, s: {"update": s.train()}},
            "`train` returned no 'extra'",
        ),
        ({"aggregate": lambda _, state, r: r.combined("update")}, "`aggregate` must return"),
        ({"aggregate": lambda _, state, r: r.reported["steps"]}, "report no 'steps'"),
        ({"apply": lambda *_: None}, "`apply` returned None, not the next state"),
        ({"start": lambda *_: None}, "`start` returned None"),
        ({"broadcast": lambda *_: {"rate": 0.1}}, "`broadcast` must return tensors by name"),
    ],
)
def test_a_mistake_is_told_in_the_algorithm_s_name(body, message):
    mine = type("Mine", (Algorithm,), {"__module__": __name__, **body})
    with pytest.raises(fp.ClientError, match=f"algorithm 'Mine' failed.*{message}"):
        fp.run(uneven(algorithm=mine))


@pytest.mark.parametrize(
    "parts", [{"steps": Number}, ["steps"], {"loss": Number()}, {"unsent": Number()}]
)
def test_wrong_parts_are_refused(parts):
    with pytest.raises(fp.ConfigError, match="part"):
        uneven(algorithm=type("Mine", (Algorithm,), {"__module__": __name__, "parts": parts}))
