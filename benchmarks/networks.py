"""Whole rounds of 20 + 5 sources, beside ByzFL's own clients and server on the same batches."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from benchmarks.peers import HAS_BYZFL, peers, takes_array
from benchmarks.runs import Run, images
from benchmarks.timing import Action, Line, race

SOURCES, POISONS, BATCH, RATE, MOMENTUM = 20, 5, 25, 0.1, 0.9


def networks(device: torch.device) -> Iterator[Line]:
    for ours, theirs in (("mlp", "fc_mnist"), ("cnn", "cnn_mnist")):
        run = Run(
            device,
            data=images(),
            model=ours,
            strategy="nnm+cwtm",
            attack="sign-flip",
            sources=SOURCES,
            poisons=POISONS,
            batch=BATCH,
            momentum=MOMENTUM,
            optimizer={"name": "sgd", "lr": RATE},
            diagnostics=False,
        )
        rounds = {n: byzfl_round(run, theirs, n) for n in peers("nnm+cwtm", POISONS, device)}
        read = run.before.repeat(SOURCES, 1).sum
        yield race(
            f"20 + 5 sources, nnm+cwtm: {ours}", read, run, rounds if HAS_BYZFL else {}, 1e-3
        )


def byzfl_round(run: Run, model: str, back_end: str, attack: Any = None) -> Action:
    """Its first call repeats our last round. Its batches are ready in memory."""
    import byzfl

    device, federation = run.federation.device, run.federation
    local_data = federation.roster.honest_data(range(SOURCES), federation.learner)
    rule, clients = peers("nnm+cwtm", POISONS, device)[back_end], []
    settings: dict[str, Any] = {"model_name": model, "device": device.type, "nb_labels": 10}
    settings |= {"loss_name": "NLLLoss", "momentum": MOMENTUM, "LabelFlipping": False}
    server = getattr(byzfl.fed_framework.models, model)().to(device)

    def join() -> None:
        batch = local_data.at(run.round, None).samples
        vector_to_parameters(run.before.clone(), server.parameters())
        parts = zip(
            batch.inputs.view(SOURCES, -1, 1, 28, 28), batch.labels.split(BATCH), strict=True
        )
        gradients = federation.learner.mean_gradients(run.before, batch, [BATCH] * SOURCES)
        kept = federation.honest().memory.recall("momentum", np.arange(SOURCES), run.before)
        earlier = (kept - (1 - MOMENTUM) * gradients) / MOMENTUM
        for part, momentum in zip(parts, earlier, strict=True):
            loader = torch.utils.data.DataLoader([part], batch_size=None)  # type: ignore[arg-type, var-annotated]
            client = byzfl.Client(
                {**settings, "training_dataloader": loader, "store_per_client_metrics": False}
            )
            client.train_iterator, client.momentum_gradient = cycle([part]), momentum
            clients.append(client)

    def play() -> Tensor:
        if not clients:
            join()
        for client in clients:
            client.set_model_state(server.state_dict())
            client.compute_gradients()
        honest = [client.get_flat_gradients_with_momentum() for client in clients]
        rows = torch.stack(honest + [(attack or byzfl.SignFlipping())(honest)] * POISONS)
        step = RATE * torch.as_tensor(rule(rows.numpy() if takes_array(back_end) else rows))
        vector_to_parameters(parameters_to_vector(server.parameters()) - step, server.parameters())
        return step

    return play
