"""The first model of an app that gives none. Flower would take one client's word for it."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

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
        for model in filter(None, pool.map(_model_of, clients)):
            by_form[tuple((array.shape, array.dtype) for array in model)].append(model)
    models = max(by_form.values(), key=len, default=[])
    if 2 * len(models) <= len(clients):
        raise ConfigError(
            f"give initial_parameters: only {len(models)} of {len(clients)} clients offer a first "
            "model of one form"
        )
    layers = zip(*models, strict=True)
    return ndarrays_to_parameters([np.sort(layer, axis=0)[len(models) // 2] for layer in layers])


def _model_of(client: ClientProxy) -> Sequence[np.ndarray]:
    try:
        reply = client.get_parameters(GetParametersIns({}), timeout=_SECONDS, group_id=0)
        arrays = map(described, reply.parameters.tensors)
        return [numbers("", array, is_numeric, lambda _: True) for array in arrays]
    except Exception:  # whatever a client does
        return []
