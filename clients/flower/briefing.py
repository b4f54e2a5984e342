"""What a Flower client that attacks is told beside the model, as far as it `knows`."""

import sys
from collections.abc import Collection

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord
from torch import Tensor

from fedpoison.clients.view import View
from fedpoison.strategies.flower.arrays import as_record

Records = dict[str, ArrayRecord | ConfigRecord]


def for_all(view: View, knows: Collection[str]) -> Records:
    """Models have the names and shapes of the trained parameters."""
    records: Records = {}
    if "honest-gradients" in knows:  # as the models that those rows stand for
        records["honest-mean"] = _as_model(view.parameters - view.rate * view.honest.mean(), view)
        records["honest-deviation"] = _as_model(view.rate * view.honest.deviation(), view)
    if "true-model" in knows:
        records["true-model"] = _as_model(view.true_model, view)
    if "target" in knows and view.target is not None:
        records["target"] = _as_model(view.target, view)
    if "defence" in knows:
        f = {} if (assumed := view.rule._assumed_f) is None else {"f": assumed}
        counts = {"honest": view.participants, "attackers": view.poisons}
        records["defence"] = ConfigRecord({"rule": view.rule.title, **f, **counts})
    return records


def own_data(view: View, partitions: Collection[int]) -> ArrayRecord:
    """Those that these attackers hold."""
    if "own data" not in view.scratch:
        view.scratch["own data"] = view.own_data(sys.maxsize)
    samples = view.scratch["own data"]
    theirs = np.isin(samples.owners.cpu().numpy(), list(partitions))
    inputs, labels = (part.cpu().numpy()[theirs] for part in (samples.inputs, samples.labels))
    return ArrayRecord({"inputs": Array(inputs.reshape(-1, *view.shape)), "labels": Array(labels)})


def _as_model(vector: Tensor, view: View) -> ArrayRecord:
    return as_record(vector.to("cpu", view.parameters.dtype), view.shapes)
