"""One script for each experiment. Each defines `scenario(quick)`."""

import pkgutil
from importlib import import_module
from types import ModuleType

_PAPERS = {
    "The poison of dimensionality (Hoang, 2024)": """
        quickstart grid figure2 figure2-schedule figure3 theorem1 theorem1-logistic phase-diagram
        one-poison any-labelling bounded-features label-flip label-worth best-dimension sandboxing
        source-threshold heterogeneous ridge outputs network-width network-threshold
        pretrained-threshold network-takeover""",
    "Uniform convergence of gradients (Foster, Sekhari and Sridharan, 2018)": """
        gradient-gap excess-risk relu-complexity soft-margin hessian-complexity nonconvex-poison""",
}


def by_paper() -> dict[str, list[str]]:
    """The names of the scripts. One that no paper lists stands last."""
    papers = {paper: names.split() for paper, names in _PAPERS.items()}
    listed = {name for names in papers.values() for name in names}
    return papers | {"other papers and studies": [n for n in built_in() if n not in listed]}


def built_in() -> list[str]:
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__)]


def load(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name.replace('-', '_')}")
