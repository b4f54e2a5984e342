"""Settings that are each right, and cannot go together."""

from typing import TYPE_CHECKING

import torch

from fedpoison.algorithms import Algorithm, FedSGD
from fedpoison.algorithms.parts import check_parts
from fedpoison.clients import Attack, Knowledge
from fedpoison.clients.attack import check_declaration
from fedpoison.clients.hosts.levels import Level
from fedpoison.clients.tools.inversions import Matching
from fedpoison.data.fields import chosen
from fedpoison.data.partitions import IID
from fedpoison.data.synthetic.base import Synthetic
from fedpoison.errors import ConfigError, PluginError, TooFewRows, brief
from fedpoison.experiment import personal
from fedpoison.metrics.privacy import no_epsilon
from fedpoison.models.parameters import check_parameters
from fedpoison.rounds.recorders.rows import MAX_TRACED
from fedpoison.settings import chain_of
from fedpoison.settings.plugins import explained
from fedpoison.strategies import Needs
from fedpoison.strategies.rule import Unusable
from fedpoison.training.send.privacy import Noise

if TYPE_CHECKING:
    from fedpoison.experiment import Experiment

_OF_THE_HONEST = Knowledge.HONEST_GRADIENTS | Knowledge.HONEST_DATA


def check(e: "Experiment") -> None:
    """Raise a ConfigError for the first fault."""
    e.model.check(e.data)
    e.model.parameter_count(e.data)
    e.model.check_options(e.data, e.loss, e.buffers)
    e.model.check_labels(e.data, e.loss)
    check_parameters(e.start, "start", e.data, e.model)
    _check_preparation(e)
    _check_sharing(e)
    _check_local(e)
    _check_range(e)
    _check_protocol(e)
    _check_algorithm(e)
    _check_attacks(e)
    _check_rule(e)
    if e.setup.has_personal_models:
        personal.check(e.setup)
    _check_records(e)
    if e.stop_norm and not e.population.full_batch:
        raise ConfigError("stop_norm needs all the data in each round: no batch or sampling")
    if e.stop_norm and (e.momentum or e.local or e.send):
        sent = "momentum sends their past mean" if e.momentum else "`local` sends updates"
        sent = "`send` changes them" if e.send else sent
        raise ConfigError(f"stop_norm is for gradients, but {sent}")


def _check_preparation(e: "Experiment") -> None:
    if e.normalize and isinstance(e.data, Synthetic):
        raise ConfigError("normalize would move the true model of synthetic data: leave it out")
    has_numbers = len(e.data.fields) == 1 or any(f.kind == "float" for f in e.data.fields)
    if e.normalize and (e.model.takes_integers(e.data) or not has_numbers):
        raise ConfigError(f"normalize is for measurements, and data {e.data.title!r} are token ids")
    if e.augment:
        e.augment.check(e.data)
        if not e.model.keeps_inputs(e.data):
            raise ConfigError(
                f"augment needs whole images, and model {e.model.title!r} turns them into features "
                "once: give a Dataset with a random transform"
            )
        if e.stop_norm:
            raise ConfigError("stop_norm needs the same data in each round: no `augment`")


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
    shapes, trained, _ = e.model.layout(e.data)
    if e.local.optimizer.name == "muon":  # the one that takes only some shapes
        e.local.optimizer.build([torch.zeros([1] * len(shapes[name])) for name in trained])


def _check_range(e: "Experiment") -> None:
    """A step multiplies by these numbers in the run's own dtype."""
    factors = {f"optimizer.{key}": value for key, value in e.optimizer.describe().items()}
    if e.local:
        factors |= {
            f"local.{k}": v for k, v in (dict(e.local) | e.local.optimizer.describe()).items()
        }
    largest = torch.finfo(e.task.dtype).max
    for key, value in (factors | {"local_lr": e.local_lr, "ridge": e._amount(e.ridge)}).items():
        if isinstance(value, int | float) and abs(value) > largest:
            raise ConfigError(
                f"{key} = {brief(value)} is past {largest:.2g}, the largest {e.dtype}"
            )


def _check_sharing(e: "Experiment") -> None:
    if e.population.honest_data < 1:
        raise ConfigError(f"validation = {e.validation} leaves none of the {e.data.count} data")
    for key in ("sources", "batch"):
        if (getattr(e, key) or 0) > e.population.honest_data:
            raise ConfigError(
                f"{key} = {getattr(e, key)}, but there are {e.population.honest_data} data"
            )
    if e.sample_attackers and e.sampled is None:
        raise ConfigError("sample_attackers needs `sampled`, the number of sources in a round")
    if e.sources is not None:
        e.partition.check(e.data, e.sources)
        choices = e.population.total if e.population.draws_attackers else e.sources
        if (e.sampled or 0) > choices:
            raise ConfigError(f"sampled = {e.sampled}, but there are {choices} sources")
        return
    for_sources = {
        "partition": e.partition != IID(),
        "sampled": e.sampled,
        "compromised": e.compromised,
        "momentum": e.momentum,
        "send": e.send,
        "availability": e.availability < 1,
        "local_steps": e.local_steps > 1,
        "local": e.local,
        "poison_data.size": e.poison_data.size,
        "data.heterogeneity": getattr(e.data, "heterogeneity", 0),
    }
    for key in filter(for_sources.get, for_sources):
        raise ConfigError(f"{key} needs `sources`: without it, each datum is a participant")


def _check_protocol(e: "Experiment") -> None:
    if e.attack_rounds:
        e.attack_rounds.check(e.rounds)
    honest = e.population.total - e.poisons
    if honest < 0:
        raise ConfigError(f"poisons = {e.poisons} cannot be compromised among {e.sources} sources")
    if (named := e.population.named) and e.poisons > len(named):
        raise ConfigError(f"poisons = {e.poisons}, but `compromised` names only {len(named)}")
    if e.compromised and e.poison_data.size:
        raise ConfigError("compromised sources keep their own data: leave out poison_data.size")
    if not honest and e.attack and (known := e.threat.knows & _OF_THE_HONEST):
        raise ConfigError(f"attack {e.attack.title!r} knows {known.name}, but no source is honest")
    if e.placed is None or not e.poisons:
        return
    if e.sampled is None:
        raise ConfigError("placed needs `sampled`: without it, all attackers are in every round")
    if e.placed > min(e.poisons, e.sampled):
        key = "poisons" if e.placed > e.poisons else "sampled"
        raise ConfigError(f"placed = {e.placed} is more than {key} = {getattr(e, key)}")
    if e.placed == e.sampled and e.attack and Knowledge.HONEST_GRADIENTS in e.threat.knows:
        raise ConfigError(
            f"attack {e.attack.title!r} needs honest rows, but placed = sampled leaves it none"
        )
    if e.sampled - e.placed > honest:
        raise ConfigError(
            f"sampled = {e.sampled} with placed = {e.placed} needs {e.sampled - e.placed} honest "
            f"sources, but there are {honest}"
        )


def _check_rule(e: "Experiment") -> None:
    try:
        e.rule.check(e.population.rows)
    except ValueError as error:
        if isinstance(error, Unusable | PluginError):
            raise
        raise TooFewRows(str(error)) from None
    if Needs.EVERYONE in e.rule.needs and e.availability < 1:
        raise ConfigError(f"{e.rule.title} needs {Needs.EVERYONE}: leave out `availability`")
    if Needs.EVERYONE in e.rule.needs and e.population.rows < e.population.total:
        raise ConfigError(
            f"{e.rule.title} needs {Needs.EVERYONE}, but `{'sampled' if e.sources else 'batch'}` "
            f"takes {e.population.rows:,} of {e.population.total:,}"
        )


def _check_records(e: "Experiment") -> None:
    if e.trace and (records := e.population.rows * e.rounds) > MAX_TRACED:
        raise ConfigError(
            f"a trace of {e.population.rows:,} participants in {e.rounds:,} rounds has "
            f"{records:,} records, and the limit is {MAX_TRACED:,}: use fewer rounds, a batch or "
            "`sampled`"
        )
    for name in (e.metrics or {}).keys() & type(e).model_fields.keys():
        raise ConfigError(f"the name {name!r} is taken by fedpoison: give your metric another")
    links = chain_of(e.send) if e.send else []
    if any(isinstance(link, Noise) and link.delta for link in links) and (
        why := no_epsilon(e.setup)
    ):
        raise ConfigError(f"noise has a `delta`, but there is no epsilon to report: {why}")


def _check_attacks(e: "Experiment") -> None:
    if e.attack is None and e.poisons and not e.compromised:
        choices = ", ".join(sorted(Attack.built_in().keys() - {"auto", "mixed"}))
        raise ConfigError(f"poisons = {e.poisons} needs an attack, such as: {choices}")
    for attack, _ in e.attack.groups(e.poisons) if e.attack else ():
        check_declaration(attack, e.data, e.model)
        attack.check(e.data, e.model, e.rule)
        _check_training_of(attack, e)
        _check_data_of(attack, e)
    for group in e.threat.groups:
        if group.target is not None:
            check_parameters(group.target, "target", e.data, e.model)


def _check_training_of(attack: Attack, e: "Experiment") -> None:
    local = e.local
    if attack.defines("local_training"):
        if local is None:
            raise ConfigError(f"attack {attack.title!r} has its own epochs or rate: give `local`")
        local = attack.local_training(local)
    if local and local.optimizer.name == "lbfgs" and attack.defines("local_gradients"):
        raise ConfigError("lbfgs takes its own gradients, which `local_gradients` cannot change")
    if e.local or e.local_steps > 1:  # else attackers have no model of their own to put in place
        attack.check_server(e.optimizer)


def _check_data_of(attack: Attack, e: "Experiment") -> None:
    one_step = e.local_steps == 1 and type(e.method.algorithm) is FedSGD
    if attack.fixes_data and not one_step:
        raise ConfigError(
            f"attack {attack.title!r} cancels one gradient: it needs local_steps = 1, and no "
            "`local` or `algorithm`"
        )
    Level.resolve(e.level).check(attack, e.data, e.model, e.poison_data, one_step)
    inversion = e.poison_data.inversion_for(e.data, e.model)
    matches = e.level == "data" and not attack.data_only and isinstance(inversion, Matching)
    optimised = attack.fixes_data or matches
    field = chosen(e.data.fields, e.poison_data.input)
    if optimised and len(e.data.fields) > 1 and field.kind != "float":
        raise ConfigError(
            "poisons are optimised in an input of floats: name one as poison_data.input"
        )
    if e.loss and optimised and not e.model.differentiates_inputs(e.data, e.loss):
        raise ConfigError("poisons are optimised by the loss's second derivative, and it has none")


def _check_algorithm(e: "Experiment") -> None:
    algorithm = e.method.algorithm
    name = f"algorithm {algorithm.title!r}"
    if algorithm.trains_locally and e.local is None:
        raise ConfigError(f"{name} needs `sources` and `local`, such as local = {{epochs = 1}}")
    if e.local and not algorithm.trains_locally:
        raise ConfigError(f"{name} sends gradients: leave out `local`")
    if e.sources is None and type(algorithm) is not FedSGD:
        raise ConfigError(f"{name} needs `sources`: without it, each datum is a participant")
    check_parts(algorithm.parts, name)
    if algorithm.parts and type(algorithm).train in (Algorithm.train, FedSGD.train):
        raise ConfigError(f"{name} declares `parts`, so it needs a `train` that returns them")
    if e.method.sent_parts and (e.rule.server_data or Needs.EVALUATE in e.rule.needs):
        raise ConfigError(
            f"{e.rule.title} tests rows on the server's data, which cannot judge the "
            f"{e.method.sent_parts[0]!r} that {name} sends: choose another rule"
        )
    if e.local:
        with explained(name, algorithm.code):
            algorithm.check(e.local)
