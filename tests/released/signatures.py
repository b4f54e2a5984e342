"""What a program may rely on: each public name, with its parameters and their defaults.

A release adds what is new in it: `python -m tests.released.signatures > signatures-N.json`, with
the result beside this file.
"""

import inspect
import json
from enum import Enum
from importlib import import_module

import typer
from pydantic import BaseModel

from fedpoison.cli import app

MODULES = (
    "clients clients.backdoors clients.flower cli convergence data deployment gradients models "
    "strategies strategies.flower sweeps training"
)
# What the docs and the docstrings tell users to write, to call or to read.
MEMBERS = {
    "Attack": "knows gradients data local_gradients local_parameters local_training check "
    "success_set tuned_success_set replace",
    "Context": "generator layers",
    "Poison": "marked prepare check eligible planted tested",
    "Sending": "gradients",
    "Training": "local_gradients local_parameters",
    "Data": "task count shape width outputs classes load draw prepare",
    "Deployment": "server_app client_app",
    "Experiment": "replace",
    "Gradients": "norms distances dots mean weighted_sum median trimmed_mean deviation row "
    "pairwise select scaled coordinates dense dim equal_weights __len__",
    "Inversion": "invert check",
    "Wanted": "honest distinct",
    "Send": "apply payload",
    "LinearModel": "losses residuals ideal_scores",
    "Network": "module",
    "PreRule": "prepare rows_after",
    "Result": "rounds export_poisons module state_dict",
    "RobustStrategy": "start",
    "Rule": "aggregate check needs claims draws_at_random server_data replace __call__",
    "Samples": "inputs __len__",
    "Shakespeare": "speeches",
    "TolerantRule": "tolerated",
    "View": "generator own honest honest_ids honest_at true_model rule ridge probe claim "
    "attackers own_data loss data shapes rate server_rate scratch",
}
REQUIRED = "required"


def plain(value):
    if isinstance(value, BaseModel):
        return [
            type(value).__name__,
            {k: plain(v) for k, v in value if k in value.model_fields_set},
        ]
    if isinstance(value, tuple):
        return [*map(plain, value)]
    return "a function" if inspect.isfunction(value) else json.loads(json.dumps(value))


def parameters(thing):
    """Each parameter's place, which is None for a keyword, and its default."""
    if isinstance(thing, type) and issubclass(thing, BaseModel):
        return {
            name: [None, REQUIRED if field.is_required() else plain(field.default)]
            for name, field in thing.model_fields.items()
        }
    if isinstance(thing, type) and issubclass(thing, Enum):
        return {name: [None, member.value] for name, member in thing.__members__.items()}
    if not (inspect.isfunction(thing) or inspect.isfunction(getattr(thing, "__init__", None))):
        return {}
    found = {}
    for place, (name, given) in enumerate(inspect.signature(thing).parameters.items()):
        made = repr(given.default) == "<factory>" or given.kind is given.VAR_KEYWORD
        default = "empty" if made else REQUIRED if given.default is given.empty else given.default
        if not name.startswith("_"):
            found[name] = [None if given.kind >= given.KEYWORD_ONLY else place, plain(default)]
    return found


def signatures():
    found = {}
    for module in map(import_module, ["fedpoison", *(f"fedpoison.{m}" for m in MODULES.split())]):
        for name in module.__all__:
            thing = getattr(module, name)
            found[f"{module.__name__}.{name}"] = parameters(thing)
            for member in MEMBERS.get(name, "").split():
                if hasattr(thing, member):
                    found[f"{name}.{member}"] = parameters(_method(thing, member))
            if hasattr(thing, "__abstractmethods__") and name in MEMBERS and name != "Gradients":
                found[f"a subclass of {name}"] = dict.fromkeys(
                    sorted(thing.__abstractmethods__), (None, REQUIRED)
                )
            if name in ("Attack", "Data", "Inversion", "Model", "Rule", "Send"):
                found |= {f"{thing.kind} {k}": parameters(c) for k, c in thing.built_in().items()}
    for name, command in typer.main.get_command(app).commands.items():
        found[f"fedpoison {name}"] = {
            option.opts[0]: [None, REQUIRED if option.required else plain(option.default)]
            for option in command.params
        }
    return json.loads(json.dumps(found))


def _method(owner, name):
    return member if inspect.isfunction(member := getattr(owner, name)) else None


if __name__ == "__main__":
    lines = (f" {json.dumps(name)}: {json.dumps(known)}" for name, known in signatures().items())
    print("{\n" + ",\n".join(lines) + "\n}")
