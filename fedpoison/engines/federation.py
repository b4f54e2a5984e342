"""An experiment's clients and server, built the same way in any process."""

from functools import cached_property, partial

import torch
from torch import Tensor

from fedpoison.clients.byzantine import ByzantineClient
from fedpoison.clients.honest import HonestClient
from fedpoison.clients.scene import Scene
from fedpoison.engines.evaluation import Evaluation
from fedpoison.engines.oracle import Oracle
from fedpoison.engines.roster import Roster
from fedpoison.experiment import Experiment
from fedpoison.gradients import Gradients
from fedpoison.models.parameters import Parameters, parameters_at, with_true_model
from fedpoison.strategies.server import Server
from fedpoison.training.trainer import Trainer


class Federation:
    def __init__(self, experiment: Experiment, device: torch.device) -> None:
        e = self.experiment = experiment
        self.device, self.roster = device, Roster(e)
        self.learner = e.model.build(e.data, e.seed, e.torch_dtype, device)
        self.learner.training_data = self.roster.for_calibration
        self.target = None if e.target is None else self.parameters_at(e.target)
        self._trainer = Trainer(
            self.learner, e.local_steps, e.local_lr or e.optimizer.lr, e.momentum
        )
        self._oracle = Oracle(e, self.roster, self._trainer)
        self._cohorts: dict[range, HonestClient] = {}

    @cached_property
    def evaluate(self) -> Evaluation:
        return Evaluation(self.experiment, self.learner, self.roster, self.target)

    def parameters_at(self, given: Parameters) -> Tensor:
        return parameters_at(given, self.experiment.data, self.learner)

    def server(self) -> Server:
        e = self.experiment
        return Server(
            e.rule,
            e.optimizer,
            self.parameters_at(e.start),
            rounds=e.rounds,
            ridge=e.amount(e.ridge),
            constraint=e.constraint,
            context=self._oracle.context,
            diagnose=e.diagnosed,
        )

    def honest(self, index: int = 0, cohorts: int = 1) -> HonestClient:
        cohort = self.roster.cohort(index, cohorts)
        if cohort not in self._cohorts:
            local_data = self.roster.honest(cohort, self.learner)
            attendance = partial(self.roster.present_in, cohort)
            self._cohorts[cohort] = HonestClient(self._trainer, local_data, len(cohort), attendance)
        return self._cohorts[cohort]

    def honest_at(self, parameters: Tensor) -> Gradients:
        return self._oracle.honest_at(parameters)

    @cached_property
    def byzantine(self) -> ByzantineClient:
        e, roster = self.experiment, self.roster
        assert e.attack is not None
        scene = Scene(
            data=e.data,
            model=e.model,
            trainer=self._trainer,
            seed=e.seed,
            participants=roster.honest_count,
            honest_ids=roster.honest_ids,
            poisons=e.poisons,
            per_source=e.sources is not None,
            attendance=lambda round: roster.present(round)[1],
            data_level=e.level == "data",
            poison_data=e.poison_data,
            own_data=lambda: roster.attackers_data,
            hold=roster.attackers,
            target=self.target,
            true_model=self.parameters_at("true") if with_true_model(e.data, e.model) else None,
            honest_at=self._oracle.honest_at,
            rule=e.rule,
            ridge=e.amount(e.ridge),
            context=self._oracle.context,
        )
        return ByzantineClient(e.attack, scene)
