"""Ways for a test to look inside a run."""

from copy import deepcopy

import pytest
import torch
from flwr.app import Context, RecordDict

from fedpoison.clients.flower.app import client_app
from fedpoison.engines import local
from fedpoison.engines.flower.link import FlowerLink
from fedpoison.rounds.federation import Federation
from fedpoison.strategies.flower.in_process import in_process
from fedpoison.support import trees

CPU = torch.device("cpu")


class Log:
    """One that a test's plug-in may write to, without changing the keys of its runs."""

    def __init__(self):
        self.entries = []

    def __reduce__(self):
        return Log, ()


def timeless(table):
    """A history or a board without its seconds, which alone differ when a run is repeated."""
    return table.drop(columns="rule_seconds", errors="ignore")


def honest_reply(federation, parameters, round=1, index=0, cohorts=1):
    """What one cohort sends at this model."""
    broadcast = federation.server.broadcast(federation.population.plan(round))._replace(
        parameters=parameters
    )
    return federation.honest(index, cohorts).reply(broadcast, federation.population.plan(round))


def attackers_reply(federation, parameters, round=1):
    """What the attackers send at this model, after the honest."""
    broadcast = federation.server.broadcast(federation.population.plan(round))._replace(
        parameters=parameters
    )
    honest = honest_reply(federation, parameters, round)
    return federation.byzantine.reply(broadcast, federation.population.plan(round), honest)


def roster_of(experiment):
    return Federation(experiment.setup, CPU).roster


def attackers_data(roster):
    return roster.attackers_data(range(roster.population.poisons))


def by_messages(experiment, nodes=4, **listening):
    """Its result when the clients are Flower nodes, which answer at once and in this process."""
    clients, results = Federation(experiment.setup, CPU), []
    app = client_app(lambda run: clients, simulated=True, factored=True)
    contexts = {
        n: Context(1, n, {"partition-id": n - 2}, RecordDict(), {}) for n in range(2, 2 + nodes)
    }

    def exchange(messages):
        return [app(message, contexts[message.metadata.dst_node_id]) for message in messages]

    def connect(federation, run):
        return FlowerLink(exchange, [*contexts], federation, simulated=True, factored=True)

    listener = local.Listener(on_result=lambda _, result: results.append(result), **listening)
    with in_process():
        local.run_all([experiment.setup], CPU, listener, connect)
    return results[0]


def by_calls(experiment, **listening):
    """The same on the local engine."""
    results = []
    listener = local.Listener(on_result=lambda _, result: results.append(result), **listening)
    local.run_all([experiment.setup], CPU, listener)
    return results[0]


def resumed(experiment, play, after):
    """Its result when it goes on from a stored checkpoint."""
    saved = []

    def keep(run, round, checkpoint):
        if round == after:
            saved.append(deepcopy(trees.flatten(checkpoint())))

    play(experiment, on_round=keep)
    return play(experiment, resume=lambda run: trees.unflatten(saved[0], CPU))


ENGINES = pytest.mark.parametrize("play", [by_calls, by_messages])
