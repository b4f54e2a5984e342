"""Per-datum rounds of a network, beside Opacus and beside one plain backward pass."""

import warnings
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from importlib.util import find_spec
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from benchmarks.peers import HAS_BYZFL, Peer, equal_accuracy, peers, takes_array
from benchmarks.runs import Run, images
from benchmarks.timing import Action, Line, race
from fedpoison.clients import Attack, View
from fedpoison.data import Samples

POISONS, RATE, SIZE = 10, 0.1, 1000.0
OTHER_SIZES = (64, 2000), (1024, 250)  # the width and the batch, where no gradient is written out
HAS_OPACUS = find_spec("opacus") is not None


class Shrink(Attack):
    """As in Figure 2, a large poison that costs its senders next to nothing."""

    def gradients(self, view: View) -> Tensor:
        return SIZE * view.parameters


def per_datum(device: torch.device) -> Iterator[Line]:
    warnings.filterwarnings("ignore", "Full backward hook")  # from within Opacus
    for rule in ("clipmean", "geomed", "cwtm"):
        yield _race(device, rule, 256, 500, expands=True)
    for size, rule in product(OTHER_SIZES, ("clipmean", "geomed")):
        yield _race(device, rule, *size, expands=False)


def _race(device: torch.device, rule: str, width: int, batch: int, *, expands: bool) -> Line:
    run = Run(
        device,
        data=images(),
        model=f"mlp(width={width})",
        strategy=rule,
        attack=Shrink(),
        poisons=POISONS,
        batch=batch,
        optimizer={"name": "sgd", "lr": RATE},
    )
    peer_round = _Round(run)
    rounds: dict[str, Action] = {}
    if HAS_OPACUS and rule == "clipmean":
        rounds["Opacus, ghost clipping"] = peer_round.with_ghost_clipping()
    if HAS_OPACUS and HAS_BYZFL and expands:
        expanded = peer_round.with_opacus()
        steps = equal_accuracy(expanded(), device) if rule == "geomed" else 0

        def play(peer: Peer, as_array: bool) -> Tensor:
            rows = expanded()
            return RATE * torch.as_tensor(peer(rows.numpy() if as_array else rows))

        for name, peer in peers(rule, POISONS, device, steps).items():
            if name.startswith("ByzFL"):
                rounds[f"Opacus, {name}"] = partial(play, peer, takes_array(name))
    work = f"per datum, MLP 784-{width}-10, batch {batch}: {rule}"
    return race(work, peer_round.backward, run, rounds, 1e-3, floor="one plain backward pass")


class _Round:
    """Our last round, done in other ways. A peer gathers its batch, and the floor has it ready."""

    def __init__(self, run: Run) -> None:
        federation = run.federation
        self._run, self._data = run, federation.learner.encode(federation.roster.dataset.train)
        self._module = federation.learner.module(run.before).train()
        self._batch = self._loaded(self._module)
        self._size = len(self._batch)

    def backward(self) -> None:
        self._module.zero_grad()
        cross_entropy(self._module(self._batch.inputs), self._batch.labels).backward()

    def with_opacus(self) -> Action:
        """Gives the round's rows."""
        from opacus import GradSampleModule

        module = GradSampleModule(deepcopy(self._module), loss_reduction="sum")

        def expanded() -> Tensor:
            batch = self._loaded(module)
            cross_entropy(module(batch.inputs), batch.labels, reduction="sum").backward()
            rows = self._run.before.new_empty(self._size + POISONS, len(self._run.before))
            torch.cat(
                [p.grad_sample.flatten(1) for p in module.parameters()], 1, out=rows[: self._size]
            )
            rows[self._size :] = self._poison()
            return rows

        return expanded

    def with_ghost_clipping(self) -> Action:
        from opacus.grad_sample import GradSampleModuleFastGradientClipping
        from opacus.optimizers import DPOptimizerFastGradientClipping
        from opacus.utils.fast_gradient_clipping_utils import DPLossFastGradientClipping

        module = GradSampleModuleFastGradientClipping(
            deepcopy(self._module), loss_reduction="sum", max_grad_norm=1.0
        )
        optimizer = DPOptimizerFastGradientClipping(
            torch.optim.SGD(module.parameters(), RATE),
            noise_multiplier=0,
            max_grad_norm=1.0,
            expected_batch_size=self._size,
            loss_reduction="sum",
        )
        summed = nn.CrossEntropyLoss(reduction="sum")
        loss = DPLossFastGradientClipping(module, optimizer, summed, "sum")

        def play() -> Tensor:
            batch, poison = self._loaded(module), self._poison()
            loss(module(batch.inputs), batch.labels).backward()
            total = parameters_to_vector(p.grad for p in module.parameters())
            total += POISONS * poison / poison.norm().clamp(min=1)
            return RATE * total / (self._size + POISONS)

        return play

    def _loaded(self, module: nn.Module) -> Samples:
        module.zero_grad(set_to_none=True)
        vector_to_parameters(self._run.before, module.parameters())
        index = torch.from_numpy(self._run.federation.roster.population.honest_in(self._run.round))
        return Samples(self._data.inputs[index], self._data.labels[index])

    def _poison(self) -> Tensor:
        return SIZE * self._run.before
