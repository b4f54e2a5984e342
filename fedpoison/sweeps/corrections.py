"""Results that a later version corrected. Only the runs that a correction touches are done again.

A run's file says how many `corrections` it was made with. To add one, raise LATEST and give the
new entry that number.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fedpoison.clients import Attack, Optimal
from fedpoison.engines.users_code import UsersCode
from fedpoison.experiment import Experiment
from fedpoison.models import Network
from fedpoison.settings import chain_of
from fedpoison.strategies import Rule
from fedpoison.sweeps.stored_run import Link, StoredRun, label

LATEST = 3


@dataclass(frozen=True)
class Correction:
    """A run that it `touches` is known to be wrong, unless it only `may_differ` today.

    Where a file cannot tell, the experiment must `confirm` it, which only a command can ask.
    """

    number: int
    reason: str
    touches: Callable[[StoredRun], Any]
    may_differ: bool = False
    confirm: Callable[[Experiment], Any] | None = None
    in_key: str = ""  # what it added to a key of format 1


def touching(
    run: StoredRun, experiment: Experiment | None = None, checked: int = 0
) -> list[Correction]:
    """Those that came after the run was made, and after it was last `checked`."""
    made_with = max(checked, run.about.get("corrections", 0))
    return [
        own
        for own in CORRECTIONS
        if own.number > made_with and run.about.get("status") != "measured" and own.touches(run)
        if own.confirm is None or (experiment is not None and own.confirm(experiment))
    ]


def _named(chain: list[Link], *names: str | None) -> list[Link]:
    """None stands for a user's."""
    return [link for link in chain if label(link) in names]


def _backdoors(run: StoredRun) -> list[Link]:
    attacks = bool(run.attendance.attack_rounds)
    return [link for link in run.attacks if attacks and {"share", "sending"} <= link.keys()]


def _has_batch_norm(e: Experiment) -> bool:
    return isinstance(e.model, Network) and e.model.has_batch_norm(e.data)


def _tries_both_signs(e: Experiment) -> bool:
    links = chain_of(e.attack) if e.attack else []
    return any(len(link.scales) > 1 for link in links if isinstance(link, Optimal))


def _fang_met_flower_krum(run: StoredRun) -> bool:
    choosing = any(fang["against"] is None for fang in _named(run.attacks, "fang"))
    return choosing and label(run.rules[-1]) in _FLOWER_KRUMS


def _has_extreme_parameter(run: StoredRun) -> bool:
    values = [value for link in run.attacks + run.rules for value in link.values()]
    sizes = [abs(value) for value in values if isinstance(value, float) and value]
    return run["dtype"] == "float64" and any(not 1e-140 < size < 1e140 for size in sizes)


def _stopped_too_soon(run: StoredRun) -> bool:
    if run.about.get("status") != "converged":
        return False
    if _named(run.rules, "fltrust") and run.history["aggregate_norm"].iloc[-1] == 0:
        return True
    kinds: list[type | None] = [Rule.built_in().get(label(link) or "") for link in run.rules]
    kinds += [Attack.built_in().get(label(link) or "") for link in run.attacks]
    batched = run.attacks and 0 < (run["batch"] or 0) < (run["poison_data"]["size"] or 0)
    steady = not batched and all(kind and vars(kind).get("same_each_round") for kind in kinds)
    return run.stopped_early and not steady


def _diagnostic_took_a_metric_s_name(run: StoredRun) -> bool:
    """The metric then has a value in round 1, in which it was not due."""
    names = list(
        run.history.columns.intersection([name for name, _ in run.about.get("metrics", ())])
    )
    usual = 1 if "error" in names and not run["validation"] else run["rounds"] // 20
    due = (run["evaluate_every"] or usual) <= 1 or run["rounds"] == 1
    own = _named(run.attacks + run.rules, None)
    return bool(own) and not due and run.history.loc[1, names].notna().any()


def _lacked_sizes(run: StoredRun) -> bool:
    weighs = _named(run.rules, "fedavg", "flower-multi-krum") and not _named(run.rules, "bucketing")
    return bool(weighs) and not run.has_equal_sizes


def _was_undelivered(run: StoredRun) -> bool:
    attending = run.attendance.attackers_by_round(len(run.history) - 1)
    if not attending or run.about.get("status") in (None, "diverged"):
        return False
    played = {round: count for round, count in attending.items() if count}
    dropped = run.history["dropped"].loc[list(played)] >= list(played.values())
    if not played or dropped.mean() > 0.5:
        return True
    if not any(label(link) == "alie" and link["scale"] is None for link in run.attacks[:1]):
        return False
    counts = {(run.attendance.honest_count(round), f) for round, f in played.items()}
    won = ((max(1, (honest + f) // 2 + 1 - f), honest) for honest, f in counts)
    return all(2 * some == honest or some >= honest for some, honest in won)


def _did_not_replace(run: StoredRun) -> bool:
    if not any(label(link["sending"]) == "replacement" for link in _backdoors(run)):
        return False
    weighted = run.rules[-1].get("weighted") and not run.has_equal_sizes
    sent = run["local"] and not run["buffers"] and any(k.startswith("buffer:") for k in run.arrays)
    return bool(weighted or sent) or label(run["optimizer"]["schedule"]) != "constant"


def _step_sizes(run: StoredRun) -> set[float]:
    """Of the sets of data of which a backdoor poisons a share."""
    if not run["sources"]:
        return {run["poisons"]}
    sizes, batch = set(run.attackers_sizes), run["batch"]
    if not batch or run["poison_data"]["fixed"]:
        return sizes
    return {min(size, batch) for size in sizes} | {size % batch for size in sizes if run["local"]}


def _rounded_its_share(run: StoredRun) -> bool:
    for link in _backdoors(run):
        share = link["share"]
        whole = all((size * share).is_integer() for size in _step_sizes(run))
        exact = whole and (share * 2**10).is_integer() and link["source_class"] is None
        if share < 1 and (not exact or run.stopped_early):
            return True
    return False


def _poisoned_too_much(run: StoredRun) -> bool:
    return any(link["share"] * max(_step_sizes(run)) < 0.5 for link in _backdoors(run))


def _has_users_code(run: StoredRun) -> bool:
    return any(
        isinstance(own, dict) and "code" in own
        for own in [*run.about["experiment"].values(), *run.attacks]
    )


def _draws_unseeded(e: Experiment) -> bool:
    code = UsersCode(e).everything
    return code.mentions("random", "default_rng") or (
        code.mentions("rand", "randn", "rand_like", "randn_like", "randint", "randperm", "normal")
        and not code.mentions("generator")
    )


_FLOWER_KRUMS = ("flower-krum", "flower-multi-krum", "flower-bulyan")

CORRECTIONS = [
    Correction(
        2,
        "alie added its deviations, and did not subtract them",
        lambda run: any(alie["scale"] is None for alie in _named(run.attacks, "alie")),
        in_key="alie subtracts",
    ),
    Correction(
        2,
        "optimal tried one sign of alie's scale",
        lambda run: _named(run.attacks, "optimal") and _named(run.attacks, "alie"),
        in_key="optimal tries both signs",
    ),
    Correction(
        2,
        "optimal tried one sign",
        lambda run: _named(run.attacks, "optimal") and not _named(run.attacks, "alie"),
        confirm=_tries_both_signs,
        in_key="optimal tries both signs",
    ),
    Correction(
        2,
        "mimic took a new victim in each round",
        lambda run: _named(run.attacks, "mimic"),
        in_key="mimic keeps its victim",
    ),
    Correction(
        2,
        "fang took Flower's Krum for trimming",
        _fang_met_flower_krum,
        in_key="fang knows Flower's Krum",
    ),
    Correction(
        2,
        "the server took one step, where sources took several",
        lambda run: _named(run.rules, "fltrust", "zeno") and run["local_steps"] > 1,
        in_key="the server takes local steps",
    ),
    Correction(
        2,
        "BatchNorm's statistics came from validation data too",
        lambda run: run["validation"] and _named([run["model"]], "resnet-18"),
        in_key="calibration spares validation data",
    ),
    Correction(
        2,
        "BatchNorm's statistics came from validation data too",
        lambda run: run["validation"] and not run.is_synthetic and _named([run["model"]], None),
        confirm=_has_batch_norm,
        in_key="calibration spares validation data",
    ),
    Correction(
        2,
        "squares left the range of float64",
        _has_extreme_parameter,
        in_key="the whole range of float64",
    ),
    Correction(
        2,
        "a module's trained BatchNorm statistics were thrown away",
        lambda run: not run["buffers"],
        confirm=lambda e: e.model_options.buffers == "frozen",
        in_key="trained statistics are kept",
    ),
    Correction(2, "it stopped early, though later rounds might have differed", _stopped_too_soon),
    Correction(2, "a diagnostic overwrote a metric", _diagnostic_took_a_metric_s_name),
    Correction(3, "Flower's mean was not weighted by the sources' data", _lacked_sizes),
    Correction(
        3,
        "the rule got the attackers' rows last",
        lambda run: _named(run.rules, None, *_FLOWER_KRUMS),
        may_differ=True,
    ),
    Correction(3, "its attack was not delivered", _was_undelivered),
    Correction(3, "model replacement did not replace the model", _did_not_replace),
    Correction(3, "the backdoor poisoned far more than its share", _poisoned_too_much),
    Correction(3, "the backdoor rounded its share up", _rounded_its_share, may_differ=True),
    Correction(3, "a plug-in drew unseeded numbers", _has_users_code, confirm=_draws_unseeded),
]
