"""FedAvg as others do it, on the data of one of our runs."""

import logging
import tempfile
import time
from copy import deepcopy
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from benchmarks.runs import Run
from benchmarks.timing import Action
from fedpoison.data.local_data import PerSource

RATE, MOMENTUM = 0.05, 0.9
Source = tuple[Tensor, Tensor, list[Tensor]]
"""Its inputs, its labels, and the places of each batch."""


def train(module: nn.Module, source: Source) -> None:
    inputs, labels, batches = source
    optimizer = torch.optim.SGD(module.parameters(), RATE, MOMENTUM)
    for batch in batches:
        optimizer.zero_grad()
        cross_entropy(module(inputs[batch]), labels[batch]).backward()
        optimizer.step()


def sources_of(run: Run, *, everyone: bool = False) -> list[Source]:
    """Those of the run's last round."""
    federation, data = run.federation, run.federation.honest().data
    assert isinstance(data, PerSource)

    def own(source: int) -> Source:
        samples = data.batch([source], [np.arange(data.sizes[source])], run.round).samples
        plan = data.plan(source, run.round, federation.learner.least_batch)
        inputs = samples.inputs.unflatten(1, run.experiment.data.shape)
        return inputs, samples.labels, [torch.from_numpy(batch) for batch in plan]

    present = federation.roster.population.honest_in(run.round).tolist()
    return [own(source) for source in (range(len(data.sizes)) if everyone else present)]


class PlainLoop:
    """Our last round again, with one working model, and with no DataLoader to slow it."""

    def __init__(self, run: Run) -> None:
        self._before, self._sources = run.before.clone(), sources_of(run)
        self._server = run.federation.learner.module(run.before).train()
        self._client = deepcopy(self._server)
        self._fastest = deepcopy(self._server).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def __call__(self) -> Tensor:
        state, count = self._server.state_dict(), sum(len(own[1]) for own in self._sources)
        mean = {k: torch.zeros_like(v) for k, v in state.items() if v.is_floating_point()}
        for source in self._sources:
            self._client.load_state_dict(state)
            train(self._client, source)
            trained = self._client.state_dict()
            for name, total in mean.items():
                total.add_(trained[name], alpha=len(source[1]) / count)
        names = dict(self._client.named_parameters())
        return self._before - parameters_to_vector(mean[name] for name in names)

    def passes(self) -> None:
        """On the same data in batches of up to 256, with the channels last, and with no step."""
        for inputs, labels, _ in self._sources:
            parts = -(-len(labels) // 256)
            for x, y in zip(inputs.tensor_split(parts), labels.tensor_split(parts), strict=True):
                self._fastest.zero_grad()
                cross_entropy(self._fastest(x), y).backward()


class PlainDitto(PlainLoop):
    """`own` has each of those sources' own model, as it was before the round."""

    def __init__(self, run: Run, own: Tensor, strength: float) -> None:
        super().__init__(run)
        self._own, self._strength = own, strength

    def __call__(self) -> Tensor:
        step, client, trained = super().__call__(), self._client, []
        for (inputs, labels, batches), own in zip(self._sources, self._own, strict=True):
            vector_to_parameters(own.clone(), client.parameters())
            optimizer = torch.optim.SGD(client.parameters(), RATE, MOMENTUM)
            for batch in batches:
                optimizer.zero_grad()
                cross_entropy(client(inputs[batch]), labels[batch]).backward()
                for v, w in zip(client.parameters(), self._server.parameters(), strict=True):
                    assert v.grad is not None
                    v.grad.add_(v.data - w.data, alpha=self._strength)
                optimizer.step()
            trained.append(parameters_to_vector(client.parameters()).detach())
        return torch.cat([step, *(self._own - torch.stack(trained))])


def pfl_round(run: Run) -> Action:
    """Our last round again. pfl takes consecutive data, so they lie in our batches' order."""
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.aggregate.weighting import WeightByDatapoints
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.data import FederatedDataset
    from pfl.data.dataset import Dataset
    from pfl.hyperparam import NNTrainHyperParams
    from pfl.model.pytorch import PyTorchModel

    before, module = run.before.clone(), run.federation.learner.module(run.before).train()
    module.loss = lambda x, y: cross_entropy(module(x), y.long())  # type: ignore[assignment]
    module.metrics = lambda x, y: {}  # type: ignore[assignment]
    users = [Dataset((x[torch.cat(b)], y[torch.cat(b)])) for x, y, b in sources_of(run)]
    turns = cycle(range(len(users)))
    data = FederatedDataset(users.__getitem__, lambda: next(turns))
    backend = SimulatedBackend(data, None, [WeightByDatapoints()])
    local = partial(torch.optim.SGD, momentum=MOMENTUM)
    model = PyTorchModel(module, local, torch.optim.SGD(module.parameters(), 1))
    rounds = NNAlgorithmParams(
        central_num_iterations=2,
        evaluation_frequency=100,
        train_cohort_size=len(users),
        val_cohort_size=0,
    )
    steps = NNTrainHyperParams(
        local_num_epochs=1, local_learning_rate=RATE, local_batch_size=run.experiment.batch
    )

    def play() -> Tensor:
        vector_to_parameters(before.clone(), module.parameters())
        algorithm = FederatedAveraging()
        algorithm._current_central_iteration = 1  # its round 0 also evaluates
        algorithm.run(rounds, backend, model, steps, send_metrics_to_platform=False)
        return before - parameters_to_vector(module.parameters()).detach()

    return play


def flower_round_times(run: Run, rounds: int) -> list[float]:
    """In ms: its `FedAvg` over a node for each source, with a worker on each core."""
    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedAvg

    from fedpoison.engines.flower.simulation import simulate

    module, sources = run.federation.learner.module(run.before), sources_of(run, everyone=True)
    client, server, ends = ClientApp(), ServerApp(), []
    share = run.experiment.honest_rows / len(sources)
    folder = tempfile.TemporaryDirectory()
    torch.save((module.train(), sources), path := Path(folder.name, "own.pt"))

    @client.train()
    def answer(message: Message, context: Any) -> Message:
        working, every = _loaded(path)
        working.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
        train(working, source := every[context.node_config["partition-id"]])
        count = MetricRecord({"num-examples": len(source[1])})
        content = RecordDict({"arrays": ArrayRecord(working.state_dict()), "metrics": count})
        return Message(content, reply_to=message)

    @server.main()
    def lead(grid: Any, context: Any) -> None:
        FedAvg(fraction_train=share, fraction_evaluate=0, min_available_nodes=100).start(
            grid,
            ArrayRecord(module.state_dict()),
            rounds,
            evaluate_fn=lambda *_: ends.append(time.perf_counter()),
        )

    logging.getLogger("flwr").setLevel(logging.ERROR)
    with folder:
        simulate(server, client, len(sources), workers=torch.get_num_threads())
    return (1000 * np.diff(ends)).tolist()


@cache
def _loaded(path: Path) -> Any:
    """Once in each worker, as a user's cached loader does. This benchmark wrote the file."""
    return torch.load(path, weights_only=False)
