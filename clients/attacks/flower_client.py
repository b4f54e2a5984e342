"""An ordinary Flower client as an attack. Flower is imported only when one is used."""

import inspect
import sys
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.view import View
from fedpoison.settings.digests import digest, held
from fedpoison.settings.helpers import importable
from fedpoison.support.streams import GLOBAL_STATE


def _apps() -> Any:
    return import_module("fedpoison.clients.flower.apps")


class FlowerClient(Attack):
    """A ClientApp, a client's class or object, or a `client_fn`. Each attacker is a node of it."""

    unshown = ("source", "file", "defaults")
    source: Any
    file: Path | None
    defaults: dict[str, Any]  # the run config of its app's pyproject.toml
    config: dict[str, Any]

    @classmethod
    def adopt(cls, source: Any, parameters: dict[str, Any]) -> Attack | None:
        if not (("flwr" in sys.modules or inspect.isfunction(source)) and _apps().accepts(source)):
            return None
        defaults = _apps().run_config(file := _apps().file_of(source))
        config = _apps().checked(parameters, defaults)
        _apps().check_read(source, config.keys() - defaults.keys())
        return cls(source=source, file=file, defaults=defaults, config=config)

    @property
    def title(self) -> str:
        return getattr(self.source, "__name__", type(self.source).__name__)

    @property
    def code(self) -> Any:
        return _apps().own_code(self.source)

    def describe(self) -> dict[str, Any]:
        # An app's or an object's pickle differs from process to process, and its parts' do not.
        has_parts = _apps().is_object(self.source)
        parts = [self.code, *vars(self.source).values()] if has_parts else [self.source]
        code = digest([held(part) for part in parts])
        return {"name": self.title, "config": self.defaults | self.config, "code": code}

    def gradients(self, view: View) -> Tensor:
        from fedpoison.clients.flower.nodes import updates

        with GLOBAL_STATE, importable(self.file) if self.file else nullcontext():
            return updates(self.source, self.defaults, self.config, view)
