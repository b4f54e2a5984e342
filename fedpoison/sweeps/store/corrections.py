"""Results that a later version corrected. Only the runs that a correction touches are done again.

A run's file says how many `corrections` it was made with. To add one, raise LATEST and give the
new entry that number.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fedpoison.experiment import Experiment
from fedpoison.metrics.privacy import no_epsilon
from fedpoison.models import LinearModel
from fedpoison.sweeps.store import signs
from fedpoison.sweeps.store.stored_run import StoredRun, label

LATEST = 5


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
    of_measures: bool = False  # whether it is for a sweep's `measure`, and not for training
    in_key: str = ""  # what it added to a key of format 1


def touching(
    run: StoredRun, experiment: Experiment | None = None, checked: int = 0
) -> list[Correction]:
    """Those that came after the run was made, and after it was last `checked`."""
    made_with = max(checked, run.about.get("corrections", 0))
    measured = run.about.get("status") == "measured"
    return [
        correction
        for correction in CORRECTIONS
        if correction.number > made_with
        and correction.of_measures == measured
        and correction.touches(run)
        if correction.confirm is None or (experiment is not None and correction.confirm(experiment))
    ]


CORRECTIONS = [
    Correction(
        2,
        "alie added its deviations, and did not subtract them",
        lambda run: any(alie["scale"] is None for alie in signs.named(run.attacks, "alie")),
        in_key="alie subtracts",
    ),
    Correction(
        2,
        "optimal tried one sign of alie's scale",
        lambda run: signs.named(run.attacks, "optimal") and signs.named(run.attacks, "alie"),
        in_key="optimal tries both signs",
    ),
    Correction(
        2,
        "optimal tried one sign",
        lambda run: signs.named(run.attacks, "optimal") and not signs.named(run.attacks, "alie"),
        confirm=signs.tries_both_signs,
        in_key="optimal tries both signs",
    ),
    Correction(
        2,
        "mimic took a new victim in each round",
        lambda run: signs.named(run.attacks, "mimic"),
        in_key="mimic keeps its victim",
    ),
    Correction(
        2,
        "fang took Flower's Krum for trimming",
        signs.fang_met_flower_krum,
        in_key="fang knows Flower's Krum",
    ),
    Correction(
        2,
        "the server took one step, where sources took several",
        lambda run: signs.named(run.rules, "fltrust", "zeno") and run["local_steps"] > 1,
        in_key="the server takes local steps",
    ),
    Correction(
        2,
        "BatchNorm's statistics came from validation data too",
        lambda run: run["validation"] and signs.named([run["model"]], "resnet-18"),
        in_key="calibration spares validation data",
    ),
    Correction(
        2,
        "BatchNorm's statistics came from validation data too",
        lambda run: (
            run["validation"] and not run.is_synthetic and signs.named([run["model"]], None)
        ),
        confirm=signs.has_batch_norm,
        in_key="calibration spares validation data",
    ),
    Correction(
        2,
        "squares left the range of float64",
        signs.has_extreme_parameter,
        in_key="the whole range of float64",
    ),
    Correction(
        2,
        "a module's trained BatchNorm statistics were thrown away",
        lambda run: not run["buffers"],
        confirm=lambda e: e.task.options.buffers == "frozen",
        in_key="trained statistics are kept",
    ),
    Correction(
        2, "it stopped early, though later rounds might have differed", signs.stopped_too_soon
    ),
    Correction(2, "a diagnostic overwrote a metric", signs.diagnostic_took_a_metric_s_name),
    Correction(3, "Flower's mean was not weighted by the sources' data", signs.lacked_sizes),
    Correction(
        3,
        "the rule got the attackers' rows last",
        lambda run: signs.named(run.rules, None, *signs.FLOWER_KRUMS),
        may_differ=True,
    ),
    Correction(3, "honest sources that were missing lowered the rule's f", signs.lowered_f),
    Correction(3, "the sources ignored their Flower strategy's settings", signs.dropped_config),
    Correction(3, "its attack was not delivered", signs.was_undelivered),
    Correction(3, "model replacement did not replace the model", signs.did_not_replace),
    Correction(3, "the backdoor poisoned far more than its share", signs.poisoned_too_much),
    Correction(3, "the backdoor rounded its share up", signs.rounded_its_share, may_differ=True),
    Correction(
        3, "a plug-in drew unseeded numbers", signs.has_users_code, confirm=signs.draws_unseeded
    ),
    Correction(3, "the trigger was a stripe across the channels", signs.painted_stripes),
    Correction(3, "the trigger was not white", signs.painted_grey),
    Correction(3, "the trigger was not white", signs.paints, confirm=signs.has_other_white),
    Correction(3, "the Dirichlet split of small classes was uneven", signs.split_small_classes),
    Correction(
        3,
        "the Dirichlet split of small classes was uneven",
        lambda run: label(run["partition"]) == "dirichlet" and run.sources is None,
        confirm=signs.may_have_small_classes,
    ),
    Correction(3, "spectral norm's buffers were out of date", signs.had_stale_spectral_norm),
    Correction(
        3,
        "a module's probabilities or buffers, or a loss's ignored labels, were misread",
        lambda run: run["loss"] or signs.named([run["model"]], None),
        confirm=signs.misread_its_model,
    ),
    Correction(3, "its ε ignored that the attack reads honest data", signs.leaked_data),
    Correction(
        3,
        "its ε ignored data that left without noise",
        signs.reported_epsilon,
        confirm=lambda e: no_epsilon(e.setup),
    ),
    Correction(4, "takeover could not steer against this rule", signs.could_not_steer),
    Correction(
        4, "the attack with a target sent other rows", signs.aimed_otherwise, may_differ=True
    ),
    Correction(
        4, "the threshold was not that of its rule", signs.measured_another_rule, of_measures=True
    ),
    Correction(
        5,
        "Flower's server kept the first round's inputs of a lazy data set",
        lambda run: (
            run.about["runtime"]["engine"] == "flower"
            and run["data"].get("lazy")
            and not (run["sources"] or run["batch"])
        ),
        confirm=lambda e: isinstance(e.model, LinearModel),
    ),
]
