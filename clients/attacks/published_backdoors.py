"""Short names for published backdoors. Each is `backdoor` with other defaults."""

from functools import cached_property
from typing import Self

from pydantic import model_validator

from fedpoison.clients.attacks.backdoor import Backdoor, GivenPoison, GivenSending, Share, Trainings
from fedpoison.clients.backdoors import (
    PGD,
    Constrained,
    EdgeCases,
    Masked,
    Parts,
    Poison,
    Relabel,
    Replacement,
    Tuned,
)
from fedpoison.clients.backdoors.edge_cases import Cases
from fedpoison.errors import ConfigError
from fedpoison.settings import Count


class ModelReplacement(Backdoor):
    """A backdoor, scaled so that the attackers' model replaces the global one.

    Bagdasaryan et al., 2020.
    """

    name = "model-replacement"
    sending: GivenSending = Replacement()


class ConstrainAndScale(ModelReplacement):
    """Model replacement by a model that was trained to stay near. Bagdasaryan et al., 2020."""

    name = "constrain-and-scale"
    training: Trainings = (Constrained(),)


class DBA(Backdoor):
    """A distributed backdoor: each of four attackers plants one part of it. Xie et al., 2020."""

    name = "dba"
    target_class: Count = 2
    share: Share = 20 / 64
    poison: GivenPoison = Parts()


class Neurotoxin(Backdoor):
    """A backdoor in the coordinates that honest training moves least. Zhang et al., 2022."""

    name = "neurotoxin"
    training: Trainings = (Masked(),)


class A3FL(Backdoor):
    """A backdoor whose trigger is tuned to the global model, and to last. Zhang et al., 2023."""

    name = "a3fl"
    share: Share = 0.25
    poison: GivenPoison = Tuned()


class ClassFlip(Backdoor):
    """No trigger: train on `source_class` with the label `target_class`. Fung et al., 2020."""

    name = "class-flip"
    source_class: Count | None = 1
    target_class: Count = 7
    share: Share = 1.0
    poison: GivenPoison = Relabel()


class EdgeCase(Backdoor):
    """Mislabel your own rare `cases`, and stay near the global model. Wang et al., 2020."""

    name = "edge-case"
    cases: Cases
    share: Share = 0.2
    training: Trainings = (PGD(),)

    @model_validator(mode="after")
    def _no_other_poison(self) -> Self:
        if self.poison is not None:
            raise ConfigError("edge-case poisons with its `cases`, and takes no other `poison`")
        return self

    @cached_property
    def _poison(self) -> Poison:
        return EdgeCases(cases=self.cases)
