"""What a run means, however it was spelt. Its key is a hash of that.

Every setting is there, defaults included. So a changed default gives other keys, and a new setting
needs a new FORMAT, with a step that adds it to the descriptions that are stored.
"""

import json
from collections.abc import Mapping
from typing import Any

from fedpoison.algorithms import FedAvg, FedSGD
from fedpoison.experiment import Experiment
from fedpoison.metrics.own import BY_CLASS
from fedpoison.settings.plugins.digests import as_json, digest
from fedpoison.sweeps.store.run_file import start_of

FORMAT = 2
MEASURED = ("metrics", "trace", "diagnostics")
"""The keys that change what is noted of a run, and not the run."""

Description = Mapping[str, Any]
"""The `experiment`, `measure` and `runtime` of a run file's `about`, and whether it `diagnoses`."""


def described(e: Experiment, measure: Any, runtime: Mapping[str, Any]) -> dict[str, Any]:
    """As plain JSON values."""
    settings = e.describe()
    # A measure may read an f that is left open as one that follows the count of attackers.
    settings.update(strategy=e.strategy if measure else e.rule, start=start_of(e) or e.start)
    settings["poison_data"]["skewed"] = e.threat.is_skewed
    settings["compromised"] = e.population.named or e.compromised
    settings["buffers"] = None if e.buffers == "sent" else e.buffers  # as `local` implies
    if type(e.algorithm) in (FedAvg, FedSGD):  # as `local` implies too
        settings["algorithm"] = None
    del settings["lazy"]  # which the data tell
    whole = {"experiment": settings, "measure": measure, "runtime": runtime}
    return json.loads(as_json(whole | {"diagnoses": e.setup.diagnosed}))


def key(description: Description) -> str:
    """The name of a run that is made for this description."""
    return digest([FORMAT, description])


def meaning(description: Description) -> str:
    """Equal for runs that train the same model, whatever they measure."""
    settings = {k: v for k, v in description["experiment"].items() if k not in MEASURED}
    runtime = {k: v for k, v in description["runtime"].items() if k != "hardware"}
    runtime["device"] = runtime["device"].partition(":")[0]  # format 1 kept the card's number
    return digest([settings, description["measure"], runtime])


def measures_enough(stored: Description, asked: Description) -> bool:
    """Whether a stored run has noted all that is asked for."""
    has, wants = stored["experiment"], asked["experiment"]
    return (
        (wants["metrics"] or {}).items() <= (has["metrics"] or {}).items()
        and has["trace"] >= wants["trace"]
        and stored["diagnoses"] >= asked["diagnoses"]
        and bool(has["diagnostics"]) >= bool(wants["diagnostics"])
    )


def unasked(stored: Description, asked: Description) -> list[str]:
    """Those of its `metrics`, and its trace, that a stored run has beyond what is asked for."""
    has, wants = stored["experiment"], asked["experiment"]
    extra = [name for name in has["metrics"] or {} if name not in (wants["metrics"] or {})]
    return [*extra, "trace"] if has["trace"] > wants["trace"] else extra


def is_column_of(column: str, metrics: list[str]) -> bool:
    """Whether one of these `metrics` gives that column."""
    name = column.removeprefix("untrained_").removeprefix("validation_").removeprefix("global_")
    by_class = name.endswith("_accuracy") and name.startswith(("class_", "worst_class_"))
    return name in metrics or column in metrics or (by_class and BY_CLASS in metrics)
