import numpy as np
import pytest
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient

import fedpoison as fp
from fedpoison.algorithms import Sources
from fedpoison.clients import Attack, Knowledge
from fedpoison.clients.flower import byzantine_mod
from fedpoison.data.batches import Batches
from fedpoison.strategies import Aggregate, Needs, Rule
from fedpoison.strategies.flower import RobustStrategy
from fedpoison.strategies.flower.in_process import InProcessGrid, in_process
from tests.laws.generated import pictures
from tests.spies import ENGINES, Log, attackers_data, roster_of, timeless

SEEN = Log()


class ByLoss(Rule):
    needs = Needs.REPORTED

    def aggregate(self, gradients, state, context):
        losses = context.reported["loss"]
        weights = losses / losses.sum()
        return Aggregate(gradients.weighted_sum(weights), weights=weights)


class Boasting(Attack):
    def gradients(self, view):
        view.report(loss=1e12)
        return view.parameters - 1


class Holding(Attack):
    knows = Knowledge.OWN_DATA

    def gradients(self, view):
        return view.parameters


class Boaster(NumPyClient):
    def fit(self, parameters, config):
        return parameters, 1, {"loss": 7.5}


def reports(experiment, play=fp.run):
    """The last round's model, and each participant's loss by its number."""
    SEEN.entries.clear()
    play(experiment.replace(strategy=Copying))
    parameters, ids, losses = SEEN.entries[-1]
    numbers = experiment.population.aliases.argsort()[ids]
    return parameters, dict(zip(numbers.tolist(), losses.tolist(), strict=True))


class Copying(ByLoss):
    def aggregate(self, gradients, state, context):
        SEEN.entries.append((context.parameters.clone(), context.ids, context.reported["loss"]))
        return Aggregate(gradients.mean())


def half_square(samples, parameters):
    return float((samples.inputs.double() @ parameters - samples.labels).square().mean() / 2)


@ENGINES
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"batch": 10},
        {"sources": 8},
        {"sources": 8, "sampled": 5, "batch": 4, "local_steps": 2},
        {"sources": 8, "sampled": 5, "batch": 4, "local": {"steps": 2}},
        {"sources": 8, "batch": 4, "local": {"epochs": 2}, "partition": "iid(spread=3)"},
    ],
    ids=str,
)
def test_the_loss_is_that_of_the_model_that_was_sent_on_the_round_s_data(small, play, changes):
    e = small(attack=None, poisons=0, rounds=3, **changes)
    (parameters, losses), roster = reports(e, play), roster_of(e)
    assert sorted(losses) == e.population.honest_in(3).tolist()
    for number, loss in losses.items():
        places = roster.shares[number] if e.sources else np.array([number])
        if e.sampled:
            batches = Batches(len(places), 4, e.seed, number)
            places = places[np.concatenate([batches.at(5), batches.at(6)])]
        assert loss == pytest.approx(
            half_square(roster.dataset.train.take(torch.from_numpy(places)), parameters)
        )


@ENGINES
def test_attackers_report_the_truth_the_honest_median_or_their_claim(small, play):
    def theirs(**changes):
        e = small(sources=7, poisons=1, rounds=2, **changes)
        parameters, losses = reports(e, play)
        loss = losses.pop(int(e.population.attackers[0]))
        return (
            loss,
            half_square(attackers_data(roster_of(e)), parameters),
            np.median([*losses.values()]),
        )

    loss, _, median = theirs(attack="ipm")
    assert loss == pytest.approx(median)
    for changes in ({"attack": Holding}, {"attack": "ipm", "compromised": True}):
        loss, true, median = theirs(**changes)
        assert median != loss == pytest.approx(true)
    assert theirs(attack=Boasting)[0] == 1e12
    assert theirs(attack=Boaster)[0] == 7.5


@pytest.mark.parametrize("attack", ["label-flip", "ipm"])
def test_poisoned_data_have_their_own_loss(small, attack):
    e = small(attack=attack, level="data", sources=7, poisons=1, rounds=2)
    parameters, losses = reports(e)
    assert losses[7] == pytest.approx(
        half_square(fp.run(e.replace(strategy=Copying)).poisons, parameters)
    )


def test_asking_for_it_changes_no_training_and_nobody_else_pays_for_it(monkeypatch):
    def network():
        layers = [
            torch.nn.Linear(16, 4),
            torch.nn.BatchNorm1d(4),
            torch.nn.Dropout(),
            torch.nn.Linear(4, 3),
        ]
        return torch.nn.Sequential(torch.nn.Flatten(), *layers)

    e = fp.Experiment(
        **{"data": pictures(), "model": network, "sources": 6, "batch": 4, "local": {"epochs": 2}},
        **{"attack": "backdoor(size=2, share=0.3)", "poisons": 1, "rounds": 3, "dtype": "float64"},
    )

    class Unasking(Rule):
        def aggregate(self, gradients, state, context):
            assert not context.reported
            return Aggregate(gradients.mean())

    asked = fp.run(e.replace(strategy=Copying))
    monkeypatch.setattr(Sources, "_losses", None)
    assert timeless(fp.run(e.replace(strategy=Unasking)).history).equals(timeless(asked.history))


@ENGINES
def test_one_lie_owns_a_rule_that_trusts_it_and_a_probe_shows_that(small, play):
    class Probing(Boasting):
        knows = Knowledge.HONEST_GRADIENTS | Knowledge.DEFENCE

        def gradients(self, view):
            honest = view.honest_parts["loss"]
            weights = honest / (honest.sum() + honest.median())
            torch.testing.assert_close(
                view.probe(view.parameters * 0), view.honest.weighted_sum(weights)
            )
            row = super().gradients(view)
            torch.testing.assert_close(view.probe(row), row)
            return row

    e = small(
        strategy=ByLoss,
        attack=Probing,
        poisons=1,
        sources=7,
        rounds=2,
        optimizer={"name": "sgd", "lr": 1},
    )
    torch.testing.assert_close(play(e).parameters, torch.ones(12).double())


def test_a_rule_is_told_what_it_lacks(small):
    class Forgetful(ByLoss):
        needs = Needs.NOTHING

    with pytest.raises(fp.ClientError, match=r"needs = Needs\.REPORTED"):
        fp.run(small(strategy=Forgetful))
    with pytest.raises(fp.ConfigError, match="no longer one participant's"):
        small(strategy={"name": "bucketing", "then": ByLoss})
    with pytest.raises(fp.ConfigError, match="report their loss with no noise"):
        small(strategy=ByLoss, sources=6, send="clip+noise(sigma=1, delta=1e-6)")
    fp.check_rule(ByLoss)


@pytest.mark.parametrize(
    ("claim", "message"), [({"los": 1}, "Did you mean 'loss'"), ({"loss": np.nan}, "finite")]
)
def test_a_wrong_report_is_an_error(small, claim, message):
    class Wrong(Attack):
        def gradients(self, view):
            view.report(**claim)

    with pytest.raises(fp.ClientError, match=message):
        fp.run(small(attack=Wrong))


def test_in_a_flower_app_it_is_the_metric_loss_which_a_mod_can_forge():
    def round_with(losses, mod=lambda message, context, handle: handle(message, context)):
        def train(message, context):
            told = {} if (loss := losses[context.node_id - 2]) is None else {"loss": loss}
            arrays = ArrayRecord({"w": Array(np.full(2, float(context.node_id)))})
            return Message(
                RecordDict({"arrays": arrays, "metrics": MetricRecord(told)}), reply_to=message
            )

        def answer(message):
            return [
                mod(message, Context(1, message.metadata.dst_node_id, {}, RecordDict(), {}), train)
            ]

        strategy, grid = RobustStrategy(ByLoss()), InProcessGrid([2, 3, 4], answer)
        with in_process():
            asked = strategy.configure_train(
                1, ArrayRecord({"w": Array(np.zeros(2))}), ConfigRecord(), grid
            )
            return strategy.aggregate_train(1, grid.send_and_receive(asked))[0]["w"].numpy()[0]

    assert round_with([1.0, None, 5.0]) == pytest.approx((2 * 1 + 3 * 3 + 4 * 5) / 9)
    assert round_with(
        [1.0, 1.0, 1.0], byzantine_mod(Boasting, when=lambda c: c.node_id == 4)
    ) == pytest.approx(1)
    with pytest.raises(fp.ClientError, match="no reply has a metric 'loss'"):
        round_with([None] * 3)
