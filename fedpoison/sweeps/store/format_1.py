"""The migration from format 1, whose descriptions left newer settings out at their defaults."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from copy import deepcopy
from fractions import Fraction
from typing import Any

from fedpoison.experiment import Experiment
from fedpoison.metrics.assumed import rounds_over
from fedpoison.metrics.attack_success import ALIVE
from fedpoison.population.plan import Population
from fedpoison.settings.plugins.digests import as_json, digest
from fedpoison.sweeps.store import run_file
from fedpoison.sweeps.store.stored_run import Link, StoredRun, label, links

# What a setting was where it is absent. These are facts of the format, whatever today's defaults.
_OF_THE_EXPERIMENT = {
    **dict.fromkeys(["loss", "buffers", "attack_rounds", "placed", "local", "send", "metrics"]),
    **{"algorithm": None, "augment": None, "normalize": False},
    **{"compromised": False, "availability": 1.0, "average_last": 1, "trace": False},
}
_OF_A_BACKDOOR = {
    **dict.fromkeys(["source_class", "poison", "epochs", "lr", "input"]),
    **{"training": [], "sending": {"name": "as-trained"}},
}
_BY_NAME: dict[str, Link] = {
    "mean": {"weighted": False},
    "mimic": {"warmup": 1},
    "min-sum": {"within": "largest"},
}
_IGNORED_THEIR_F = ("fedavg", "fedmedian")
_SALT = "0.1.0"


def upgraded(about: Mapping[str, Any], arrays: run_file.Arrays) -> dict[str, Any]:
    """A run's `about`, as today's format has it."""
    settings = deepcopy(about["experiment"])
    fill_in(settings)
    settings.pop("lazy", None)
    settings["poison_data"]["skewed"] = False
    settings["buffers"] = None if settings["buffers"] == "sent" else settings["buffers"]
    diagnoses = "honest_distance" in about.get("history_columns", ())
    run = StoredRun({**about, "experiment": settings, "diagnoses": diagnoses}, arrays)
    _fill_in_f(run)
    for poison, key, white in _shades(settings):
        poison[key] = None if poison[key] == white else poison[key]
    trained = about.get("status", "measured") != "measured"
    return (
        {**run.about, "metrics": [*about["metrics"], *_newer_metrics(run)]}
        if trained
        else {**run.about}
    )


def fill_in(settings: dict[str, Any]) -> None:
    """Adds the settings that are newer than the run."""
    for table, absent in _with_newer_settings(settings):
        table.update({**absent, **table})


def description_of(e: Experiment) -> dict[str, Any]:
    """The settings as format 1 would have spelt them."""
    settings = json.loads(as_json(e.describe()))
    for table, absent in _with_newer_settings(settings):
        for key in [key for key in absent if table[key] == absent[key]]:
            del table[key]
    for poison, key, white in _shades(settings):
        poison[key] = white if poison[key] is None else poison[key]
    del settings["poison_data"]["skewed"]
    if not settings["lazy"]:
        del settings["lazy"]
    if label(last := links(settings["strategy"])[-1]) in _IGNORED_THEIR_F:
        last["f"] = None
    return settings


def key(about: Mapping[str, Any], corrections: list[str]) -> str:
    """The name of a run's files. A checkpoint can be found in no other way."""
    return digest([about["experiment"], about["measure"], about["runtime"], _SALT, *corrections])


def by_participant(checkpoint: dict[str, Any], population: Population) -> dict[str, Any]:
    """A checkpoint as today's format has it. Format 1 kept the clients' states by their places."""
    if "clients" not in checkpoint:
        return checkpoint
    clients, server = checkpoint["clients"], checkpoint["server"]
    cohorts = len(clients) - (1 if population.poisons else 0)
    hosted = [
        *(population.cohort(i, cohorts) for i in range(cohorts)),
        population.attackers.tolist(),
    ]
    sources: dict[int, dict[str, Any]] = defaultdict(dict)
    for state, numbers in zip(clients, hosted, strict=False):
        for name, holder in ("momentum", state), ("momentum of poisons", state.get("inverted", {})):
            kept = holder.get("momentum", {})
            for place, row in kept.items() if isinstance(kept, dict) else enumerate(kept):
                sources[numbers[place]][name] = row
        for number, links_states in state.get("send", {}).items():
            sources[number]["send"] = links_states
    attack = {k: v for k, v in clients[-1].items() if k in ("attack", "data", "own data")}
    server = server | {"rules": {"update": server["rule"]}, "algorithm": {}}
    upgraded = {"server": server, "sources": dict(sources), "attacks": {0: attack}}
    return {"rejections": ([], [], None), **checkpoint, **upgraded}


def _with_newer_settings(settings: dict[str, Any]) -> Iterator[tuple[Link, Mapping[str, Any]]]:
    yield settings, _OF_THE_EXPERIMENT
    yield settings["poison_data"], {"inversion": None, "input": None}
    if label(settings["partition"]) == "dirichlet":
        yield settings["partition"], {"balanced": False, "least": 1}
    if label(settings["model"]) == "resnet-18":
        yield settings["model"], {"norm": "batch"}
    if "content" in settings["data"]:
        yield settings["data"], {"shifted": False}
    for link in [*links(settings["strategy"]), *links(settings["attack"], "attack")]:
        if link.keys() >= {"target_class", "size", "share", "scale"}:
            yield link, _OF_A_BACKDOOR
        elif (name := label(link)) in _BY_NAME:
            yield link, _BY_NAME[name]


def _shades(settings: dict[str, Any]) -> Iterator[tuple[Link, str, Any]]:
    """A trigger's setting that is now None for the data's own white, and its default then."""
    poison = (settings["attack"] or {}).get("poison")
    if isinstance(poison, dict) and label(poison) in ("patch", "pixels", "parts"):
        yield poison, "value", 1.0
    elif isinstance(poison, dict) and label(poison) == "tuned":
        yield poison, "box", [0.0, 1.0]


def _fill_in_f(run: StoredRun) -> None:
    """A rule that was given none had the mean count of attackers in a round."""
    f = run["placed"] or run["poisons"]
    if run.draws_attackers and not run["placed"]:
        participants = run["sources"] + (0 if run["compromised"] else run["poisons"])
        f = math.ceil(run["sampled"] * Fraction(run["poisons"], participants))
    for place, link in enumerate(run.rules):
        if "f" in link:
            given = (later.get("f") for later in run.rules[place:])
            link["f"] = f = next((stated for stated in given if stated is not None), f)
        if label(link) in _IGNORED_THEIR_F:
            del link["f"]


def _newer_metrics(run: StoredRun) -> Iterator[tuple[str, float]]:
    if "lifespan" in dict(run.about["metrics"]):
        afterwards = run.history["attack_success"].loc[run.about["attack_window"][1] :]
        yield "lifespan_cut_short", float(afterwards.min() >= ALIVE)
    using_f = [link for link in run.rules if "f" in link and label(link) != "bucketing"]
    if using_f and "source" not in using_f[0]:
        yield "f", float(f := using_f[0]["f"])
        yield "rounds_over_f", float(rounds_over(f, run.population, len(run.history) - 1))
