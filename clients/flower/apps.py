"""The forms in which users write a Flower client, each as a ClientApp."""

import inspect
import sys
import tomllib
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from flwr.app import Context
from flwr.client import Client, NumPyClient
from flwr.clientapp import ClientApp
from flwr.common.config import flatten_dict

from fedpoison.errors import ClientError, ConfigError, brief
from fedpoison.settings import spelling
from fedpoison.settings.plugins.holdings import Holdings

Config = dict[str, Any]


def accepts(source: Any) -> bool:
    """Whether it is an app, a client or its class, or a function of one argument."""
    if isinstance(source, ClientApp) and not _handler(source):
        raise ConfigError("this ClientApp cannot attack: it has no @app.train() and no client_fn")
    if isinstance(source, type):
        return issubclass(source, Client | NumPyClient)
    if inspect.isroutine(source) or isinstance(source, partial):
        parameters = inspect.signature(source).parameters.values()
        return sum(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters) == 1
    return is_object(source)


def is_object(source: Any) -> bool:
    """Whether it is a client or an app itself, and not what makes one."""
    return isinstance(source, ClientApp | Client | NumPyClient)


def takes_messages(app: ClientApp) -> bool:
    """Whether it uses the Message API, and not `fit`."""
    return app._call is None


def as_app(source: Any, parameters: Config) -> ClientApp:
    """As in Flower, a client is made anew for each round, unless it was given as an object."""
    if isinstance(source, ClientApp):
        return source

    def client_fn(context: Context) -> Client:
        made = source if is_object(source) else _made(source, context, parameters)
        if not isinstance(made, Client | NumPyClient):
            raise ClientError(
                f"it returned {type(made).__name__}, not a Flower client. A function is taken "
                "for a client_fn: any other attack is a subclass of Attack"
            )
        return made.to_client()

    return ClientApp(client_fn)


def _made(source: Any, context: Context, parameters: Config) -> Any:
    """It gets those of the parameters that it takes. All are in its config too."""
    taken = inspect.signature(source).parameters
    partition = context.node_config["partition-id"]
    known = {"context": context, "partition_id": partition, "cid": str(partition)}
    keywords = {key.replace("-", "_"): value for key, value in parameters.items()}
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values()):
        keywords = {key: value for key, value in keywords.items() if key in taken}
    if isinstance(source, type):
        return source(**{key: value for key, value in known.items() if key in taken} | keywords)
    return source(known["cid"] if next(iter(taken)) == "cid" else context, **keywords)


def own_code(source: Any) -> Any:
    """The user's class or function, at which a failure is reported."""
    if isinstance(source, ClientApp):
        return next(_beneath(_handler(source)), type(source))
    if isinstance(source, partial):
        return own_code(source.func)
    return type(source) if is_object(source) else getattr(source, "__func__", source)


def _handler(app: ClientApp) -> Any:
    return app._call or app._registered_funcs.get("train.default")


def _beneath(function: Any) -> Iterator[Any]:
    """What Flower's wrappers hold, the handler before its mods."""
    if not str(function.__module__).startswith("flwr."):
        yield function
        return
    for _, inner in sorted(inspect.getclosurevars(function).nonlocals.items()):
        if inspect.isfunction(inner):
            yield from _beneath(inner)


def file_of(source: Any) -> Path | None:
    """Where a user's client was written, if in a file."""
    file = getattr(sys.modules.get(own_code(source).__module__), "__file__", None)
    return Path(file) if file else None


def run_config(file: Path | None) -> Config:
    """What `flwr run` would give it: that of the nearest pyproject.toml above its file."""
    projects = (folder / "pyproject.toml" for folder in (file.parents if file else ()))
    if not (project := next(filter(Path.is_file, projects), None)):
        return {}
    try:
        tool = tomllib.loads(project.read_text(encoding="utf-8-sig")).get("tool", {})
        return flatten_dict(tool.get("flwr", {}).get("app", {}).get("config"))
    except ValueError as error:
        raise ConfigError(f"cannot read the client's run config in {project}: {error}") from None


def checked(parameters: Mapping[str, Any], defaults: Config) -> Config:
    """As a flat config, with keys spelt as the defaults spell them."""
    try:
        flat = flatten_dict(dict(parameters))
    except ValueError:
        raise ConfigError(
            f"a Flower client's config holds numbers and text, not {brief(parameters)}"
        ) from None
    spelt = {spelling(key): key for key in defaults}
    return {spelt.get(spelling(key), key): value for key, value in flat.items()}


def check_read(source: Any, keys: Collection[str]) -> None:
    """Raise a ConfigError for a key that the client's code never names, and so cannot read."""
    if not keys:
        return
    code = Holdings(own_code(source), source)
    taken = {} if is_object(source) else inspect.signature(source).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values()):
        return
    spelt = set(map(spelling, [*code.texts, *taken]))
    for key in keys:
        if spelling(key) not in spelt:
            raise ConfigError(
                f"the client's code never names {key!r}, so that would change nothing: check its "
                "spelling, or list it under [tool.flwr.app.config] in the app's pyproject.toml"
            )
