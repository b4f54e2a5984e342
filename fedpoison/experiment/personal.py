"""What an algorithm leaves with each source, and what cannot go with that."""

from fedpoison.algorithms import Algorithm
from fedpoison.data import Data
from fedpoison.data.synthetic.gaussian import Gaussian
from fedpoison.errors import ConfigError, unknown
from fedpoison.models import Model
from fedpoison.models.linear.risk import Risk
from fedpoison.run_setup import Setup
from fedpoison.settings.plugins import explained


def kept_by(algorithm: Algorithm | None, model: Model, data: Data) -> frozenset[str]:
    """The entries of the state dict that stay with a source. A tied weight does so as a whole."""
    if algorithm is None or type(algorithm).kept is Algorithm.kept:
        return frozenset()
    layout, name = model.layout(data), f"algorithm {algorithm.title!r}"
    with explained(name, algorithm.code):
        kept = set(algorithm.kept(layout))
    for entry in sorted(kept - layout.shapes.keys()):
        raise unknown("entry of the state dict", entry, layout.shapes)
    tied = {layout.trained[entry] for entry in kept if entry in layout.trained}
    if tied == set(layout.trained.values()):
        raise ConfigError(f"{name} leaves model {model.title!r} no parameter to share")
    return frozenset(kept | tied)


def check(setup: Setup) -> None:
    """Raise a ConfigError if the sources' own models could not be trained or tested."""
    task, method, population = setup.task, setup.method, setup.population
    name = f"algorithm {method.algorithm.title!r}"
    if task.kept and method.algorithm.personalises:
        raise ConfigError(f"{name} has both `kept` and `personalise`: write only one")
    if population.total == population.poisons:
        raise ConfigError(f"{name} is judged by the honest sources' models, and none is honest")
    if task.kept and method.local and method.local.proximal:
        raise ConfigError(
            f"{name} leaves some layers no global value for local.proximal to pull to"
        )
    if (
        task.options.buffers == "calibrated"
        and task.kept - task.model.layout(task.data).trained.keys()
    ):
        raise ConfigError(f"{name} keeps buffers at the sources, so they cannot be 'calibrated'")
    is_uneven = getattr(task.data, "heterogeneity", 0) and not isinstance(task.data, Gaussian)
    if is_uneven and Risk.is_known(task.data, task.model):
        raise ConfigError(
            f"{name} needs each source's own expected loss, which with `heterogeneity` is known "
            "only for the data 'linear' and 'logistic'"
        )
