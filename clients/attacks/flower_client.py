"""An ordinary Flower client as an attack. Flower is imported only when one is used."""

import inspect
import re
import sys
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

from torch import Tensor

from fedpoison.clients.attack import Attack, TargetedAttack
from fedpoison.clients.view import Knowledge, View
from fedpoison.errors import ConfigError, brief, unknown
from fedpoison.settings import spelling
from fedpoison.settings.plugins.digests import digest, held
from fedpoison.settings.plugins.helpers import importable
from fedpoison.support.streams import GLOBAL_STATE

_KNOWLEDGE = {
    "honest-gradients": Knowledge.HONEST_GRADIENTS,
    "true-model": Knowledge.TRUE_MODEL,
    "target": Knowledge.NOTHING,
    "own-data": Knowledge.OWN_DATA,
    "defence": Knowledge.DEFENCE,
}


def _apps() -> Any:
    return import_module("fedpoison.clients.flower.apps")


class FlowerClient(Attack):
    """A ClientApp, a client's class or object, or a `client_fn`. Each attacker is a node of it."""

    unshown = ("source", "file", "defaults")
    source: Any
    file: Path | None
    defaults: dict[str, Any]  # the run config of its app's pyproject.toml
    config: dict[str, Any]  # what stood in brackets, with `collude` and `knows`

    @classmethod
    def adopt(cls, source: Any, parameters: dict[str, Any]) -> Attack | None:
        if not (("flwr" in sys.modules or inspect.isfunction(source)) and _apps().accepts(source)):
            return None
        defaults = _apps().run_config(file := _apps().file_of(source))
        ours, theirs = _ours_and_theirs(parameters)
        config = _apps().checked(theirs, defaults)
        _apps().check_read(source, config.keys() - defaults.keys())
        aim = {"target": ours.pop("target")} if "target" in ours else {}
        kind = AimedFlowerClient if "target" in ours.get("knows", "") else FlowerClient
        return kind(source=source, file=file, defaults=defaults, config=config | ours, **aim)

    @property
    def knows(self) -> Knowledge:  # type: ignore[override]
        return Knowledge(sum(_KNOWLEDGE[name].value for name in self._declared_knowledge))

    @property
    def _declared_knowledge(self) -> list[str]:
        return self.config["knows"].split(", ") if "knows" in self.config else []

    @property
    def title(self) -> str:
        return self.file.stem if self.file and self._name == "ClientApp" else self._name

    @property
    def _name(self) -> str:
        return getattr(self.source, "__name__", type(self.source).__name__)

    @property
    def code(self) -> Any:
        return _apps().own_code(self.source)

    def describe(self) -> dict[str, Any]:
        # An app's or an object's pickle differs from process to process, and its parts' do not.
        has_parts = _apps().is_object(self.source)
        parts = [self.code, *vars(self.source).values()] if has_parts else [self.source]
        code = digest([held(part) for part in parts])
        return {"name": self._name, "config": self.defaults | self.config, "code": code}

    def gradients(self, view: View) -> Tensor:
        from fedpoison.clients.flower.nodes import Nodes

        nodes = Nodes(
            source=self.source,
            defaults=self.defaults,
            given=self.config,
            collude=self.config.get("collude", False),
            knows=self._declared_knowledge,
        )
        with GLOBAL_STATE, importable(self.file) if self.file else nullcontext():
            return nodes.updates(view)


class AimedFlowerClient(FlowerClient, TargetedAttack):
    """One that knows the `target`."""

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "target": self.target}


def _ours_and_theirs(parameters: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """`collude`, `knows` and the `target` that it may name, apart from the client's own keys."""
    theirs = dict(parameters)

    def taken(key: str, default: Any) -> Any:
        return next(
            (theirs.pop(typed) for typed in list(theirs) if spelling(typed) == key), default
        )

    if not isinstance(collude := taken("collude", False), bool):
        raise ConfigError(f"collude is true or false, not {brief(collude)}")
    ours: dict[str, Any] = {"collude": True} if collude else {}
    if knows := _names(taken("knows", [])):
        ours["knows"] = ", ".join(knows)
    if "target" in knows and (target := taken("target", None)) is not None:
        ours["target"] = target
    return ours, theirs


def _names(knows: Any) -> list[str]:
    """From flags, names, or a list of either."""
    if isinstance(knows, Knowledge):
        knows = [flag.name for flag in knows]
    if isinstance(knows, list | tuple | set):
        return sorted({name for item in knows for name in _names(item)})
    names = {spelling(name.strip()) for name in re.split(r"[,+|]", str(knows))} - {"nothing"}
    if "honest-data" in names:
        raise ConfigError("no message can hold the honest data: write that attack as an Attack")
    if wrong := names - _KNOWLEDGE.keys():
        raise unknown("knowledge", min(wrong), list(_KNOWLEDGE))
    return sorted(names)
