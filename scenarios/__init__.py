"""One script for each experiment. Each defines `scenario(quick)`."""

import pkgutil
from importlib import import_module
from types import ModuleType


def built_in() -> list[str]:
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__)]


def load(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name.replace('-', '_')}")
