"""Settings that are each right, and cannot go together."""

from typing import TYPE_CHECKING

import torch

from fedpoison.clients import Attack
from fedpoison.clients.attack import check_declaration
from fedpoison.clients.levels import Level
from fedpoison.data.partitions import IID
from fedpoison.errors import ConfigError, brief
from fedpoison.models.parameters import check_parameters

if TYPE_CHECKING:
    from fedpoison.experiment import Experiment


def check(e: "Experiment") -> None:
    e.model.check(e.data)
    e.model.parameter_count(e.data)
    e.model.check_options(e.data, e.loss, e.buffers)
    check_parameters(e.start, "start", e.data, e.model)
    _check_sharing(e)
    _check_local(e)
    _check_range(e)
    _check_attack(e)
    e.rule.check(e.rows)
    if e.stop_norm and not e.full_batch:
        raise ConfigError("stop_norm needs all the data in each round: no batch or sampling")
    if e.stop_norm and (e.momentum or e.local):
        sent = "momentum sends their past mean" if e.momentum else "`local` sends updates"
        raise ConfigError(f"stop_norm is for gradients, but {sent}")


def check_batch(e: "Experiment", size: int, why: str) -> None:
    if size < e.model.least_batch(e.data, e.model_options):
        raise ConfigError(
            f"model {e.model.title!r} has BatchNorm, which cannot train on a batch of one, but "
            f"{why}. Give each source and batch two data or more, or use buffers = 'frozen', or "
            "GroupNorm"
        )


def check_batches(e: "Experiment") -> None:
    """Only once it is to be trained, since it may be a base for others that have `sources`."""
    if e.sources is None:
        check_batch(e, 1, "without `sources` each datum is a participant")
        return
    check_batch(e, e.batch or 2, "batch = 1")
    check_batch(e, e.honest_data // e.sources, "a source would hold one datum")
    if e.attack and e.poisons and e.attack.uses_data:
        check_batch(e, e.data_per_attacker, "an attacker would hold one datum")


def _check_local(e: "Experiment") -> None:
    if e.local is None:
        if e.buffers == "sent":
            raise ConfigError("buffers = 'sent' needs `local`, since they travel beside an update")
        return
    if e.local_steps > 1 or e.local_lr:
        raise ConfigError(
            "`local` cannot be mixed with local_steps or local_lr: give local.steps and "
            "local.optimizer.lr instead"
        )
    shapes, trained = e.model.layout(e.data)
    if e.local.optimizer.name == "muon":  # the one that takes only some shapes
        e.local.optimizer.build([torch.zeros([1] * len(shapes[name])) for name in trained])
    if e.local.optimizer.name == "lbfgs" and e.attack and e.attack.defines("local_gradients"):
        raise ConfigError("lbfgs takes its own gradients, which `local_gradients` cannot change")


def _check_range(e: "Experiment") -> None:
    """A step multiplies by these numbers in the run's own dtype."""
    factors = {f"optimizer.{key}": value for key, value in e.optimizer.describe().items()}
    if e.local:
        factors |= {
            f"local.{k}": v for k, v in (dict(e.local) | e.local.optimizer.describe()).items()
        }
    largest = torch.finfo(e.torch_dtype).max
    for key, value in (factors | {"local_lr": e.local_lr, "ridge": e.amount(e.ridge)}).items():
        if isinstance(value, int | float) and abs(value) > largest:
            raise ConfigError(
                f"{key} = {brief(value)} is past {largest:.2g}, the largest {e.dtype}"
            )


def _check_sharing(e: "Experiment") -> None:
    if e.honest_data < 1:
        raise ConfigError(f"validation = {e.validation} leaves none of the {e.data.count} data")
    for key in ("sources", "batch"):
        if (getattr(e, key) or 0) > e.honest_data:
            raise ConfigError(f"{key} = {getattr(e, key)}, but there are {e.honest_data} data")
    if e.sample_attackers and e.sampled is None:
        raise ConfigError("sample_attackers needs `sampled`, the number of sources in a round")
    if e.sources is not None:
        e.partition.check(e.data, e.sources)
        population = e.sources + e.poisons * e.sample_attackers
        if (e.sampled or 0) > population:
            raise ConfigError(f"sampled = {e.sampled}, but there are {population} sources")
        return
    for_sources = {
        "partition": e.partition != IID(),
        "sampled": e.sampled,
        "momentum": e.momentum,
        "local_steps": e.local_steps > 1,
        "local": e.local,
        "poison_data.size": e.poison_data.size,
        "data.heterogeneity": getattr(e.data, "heterogeneity", 0),
    }
    for key in filter(for_sources.get, for_sources):
        raise ConfigError(f"{key} needs `sources`: without it, each datum is a participant")


def _check_attack(e: "Experiment") -> None:
    if e.attack is None:
        if e.poisons:
            choices = ", ".join(sorted(Attack.built_in()))
            raise ConfigError(f"poisons = {e.poisons} needs an attack, such as: {choices}")
        return
    check_declaration(e.attack, e.data, e.model)
    e.attack.check(e.data, e.model, e.rule)
    if e.target is not None:
        check_parameters(e.target, "target", e.data, e.model)
    one_step = e.local_steps == 1 and e.local is None
    Level.resolve(e.level).check(e.attack, e.model, e.poison_data, one_step)
