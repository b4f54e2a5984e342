"""Labels that repeat the input ids, as Hugging Face's language models take them."""

import torch

from fedpoison.data import Arrays, Data, Task
from fedpoison.data.base import IGNORED
from fedpoison.data.torch_datasets import with_source_of
from fedpoison.errors import ConfigError
from fedpoison.models import Network
from fedpoison.models.task import LearningTask

_TRIED = 64


def with_next_tokens(task: LearningTask) -> Data:
    """The data, with each label moved one token back if the model is to predict the next token."""
    data = task.data
    if not (isinstance(data, Arrays) and isinstance(task.model, Network)) or data.shifted:
        return data
    if not (_labels_repeat_inputs(data) and _looks_only_back(task.model, data)):
        return data
    if task.loss is not None:
        raise ConfigError(
            "the labels repeat the input ids, and only you know whether your loss shifts them. "
            "Give each token the next one as its label, and a loss that shifts nothing"
        )
    return with_source_of(data.replace(shifted=True), data)


def _labels_repeat_inputs(data: Arrays) -> bool:
    ids = data.fields[0]
    sequences = len(ids.shape) == 1 and ids.shape[0] > 1 and data.label_shape == ids.shape
    if not (sequences and ids.kind == "integer" and data.task == Task.CLASSES):
        return False
    first = data.load(0).train.part(0, _TRIED).read(0)
    return bool(((first.labels == ids.of(first.inputs)) | (first.labels == IGNORED)).all())


@torch.no_grad()
def _looks_only_back(model: Network, data: Arrays) -> bool:
    """An autoencoder of tokens sees them all, and its labels are meant as they are."""
    learner, ids = model.build(data, 0, torch.float32, torch.device("cpu")), data.fields[0]
    datum = data._examples.take((data._examples.labels != IGNORED).sum(1).argmax()[None])
    last = max((datum.labels[0] != IGNORED).nonzero()[:, 0].tolist(), default=-1)  # no padding
    changed = datum.inputs.clone()
    changed[0, last] = (changed[0, last] + 1) % (ids.token_count or 1)
    parameters = learner.initial_parameters()
    first, second = (
        learner.scores(parameters, learner.features(rows))[:, :last]
        for rows in (datum.inputs, changed)
    )
    return bool(torch.isclose(first, second, rtol=1e-5, atol=1e-6).all())
