"""The first model of an app that gives none. Flower would take one client's word for it."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from flwr.common import GetParametersIns, Parameters, ndarrays_to_parameters
from flwr.server.client_manager import ClientManager
from flwr.server.client_proxy import ClientProxy

from fedpoison.errors import ConfigError
from fedpoison.strategies.flower.arrays import described, is_numeric, numbers

_MOST_ASKED = 25
_SECONDS = 600.0


def median_of_clients(manager: ClientManager) -> Parameters:
    """By coordinate, over the models of the form that more than half of those asked give."""
    clients = manager.sample(min(_MOST_ASKED, manager.num_available()))
    by_form = defaultdict(list)
    with ThreadPoolExecutor() as pool:
        # Read on this thread alone: on Python 3.11, two that parse NumPy's headers can clash.
        for model in filter(None, map(_model_in, [pool.submit(_ask, c) for c in clients])):
            by_form[tuple((array.shape, array.dtype) for array in model)].append(model)
    models = max(by_form.values(), key=len, default=[])
    if 2 * len(models) <= len(clients):
        raise ConfigError(
            f"give initial_parameters: only {len(models)} of {len(clients)} clients offer a first "
            "model of one form"
        )
    layers = zip(*models, strict=True)
    return ndarrays_to_parameters([np.sort(layer, axis=0)[len(models) // 2] for layer in layers])


def _ask(client: ClientProxy) -> Parameters:
    return client.get_parameters(GetParametersIns({}), timeout=_SECONDS, group_id=0).parameters


def _model_in(reply: Future[Parameters]) -> Sequence[np.ndarray]:
    try:
        arrays = map(described, reply.result().tensors)
        return [numbers("", array, is_numeric, lambda _: True) for array in arrays]
    except Exception:  # whatever a client does
        return []
