"""An experiment's data, clients and server, built the same way in any process."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpoison.clients import Knowledge
from fedpoison.clients.attack import with_true_model
from fedpoison.clients.byzantine import ByzantineClient
from fedpoison.clients.honest import DatumClient, HonestClient, SourceClient
from fedpoison.data import Dataset, Samples
from fedpoison.experiment import Experiment
from fedpoison.strategies.server import Server
from fedpoison.streams import numpy_stream

_EVALUATIONS = 20


class Federation:
    def __init__(self, experiment: Experiment, device: torch.device) -> None:
        self.experiment, self.device = experiment, device
        data = experiment.data
        self.learner = experiment.model.build(data, experiment.seed, experiment.torch_dtype, device)
        self._synthetic = with_true_model(data, experiment.model)
        self._cohorts: dict[tuple[int, int], HonestClient] = {}

    @property
    def participants(self) -> int:
        return self.experiment.sources or self.experiment.data.count

    @property
    def evaluate_every(self) -> int:
        """The exact error costs next to nothing, and a pass over a test set does not."""
        usual = 1 if self._synthetic else max(1, self.experiment.rounds // _EVALUATIONS)
        return self.experiment.evaluate_every or usual

    def server(self) -> Server:
        e, parameters = self.experiment, self.learner.initial_parameters()
        return Server(e.rule, e.optimizer, parameters, ridge=e.ridge, seed=e.seed)

    def honest(self, cohort: int = 0, cohorts: int = 1) -> HonestClient:
        """The client that hosts one of `cohorts` equal runs of participants."""
        if (cohort, cohorts) not in self._cohorts:
            start, stop = (self.participants * edge // cohorts for edge in (cohort, cohort + 1))
            self._cohorts[cohort, cohorts] = self._host(range(start, stop))
        return self._cohorts[cohort, cohorts]

    def byzantine(self) -> ByzantineClient:
        e = self.experiment
        assert e.attack is not None
        facts: dict[Knowledge, Any] = {}
        if self._synthetic:
            truth = self._synthetic.true_model[: self.learner.dim]
            facts[Knowledge.TRUE_MODEL] = truth.to(self.device, e.torch_dtype)
        return ByzantineClient(e.attack, poisons=e.poisons, seed=e.seed, facts=facts)

    def evaluate(self, parameters: Tensor) -> dict[str, float]:
        if self._synthetic:
            return {"error": self._synthetic.error(parameters)}
        return self.learner.evaluate(parameters, self._test)

    @cached_property
    def _dataset(self) -> Dataset:
        return self.experiment.data.load(self.experiment.seed)

    @cached_property
    def _test(self) -> Samples:
        assert self._dataset.test is not None
        return self.learner.encode(self._dataset.test)

    def _host(self, cohort: range) -> HonestClient:
        e, train = self.experiment, self._dataset.train
        batch = None if e.full_batch else e.batch
        if e.sources is None:
            return DatumClient(self.learner, train, cohort, batch=batch, seed=e.seed)
        shuffled = numpy_stream(e.seed, "partition").permutation(len(train))
        shares = np.array_split(shuffled, e.sources)
        holdings = {source: np.sort(shares[source]) for source in cohort}
        return SourceClient(self.learner, train, holdings, batch=batch, seed=e.seed)
