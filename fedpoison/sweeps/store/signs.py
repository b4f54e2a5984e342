"""How a stored run, or its experiment, shows each corrected fault. The list says what each was."""

import numpy as np

from fedpoison.clients import Attack, Knowledge, Optimal
from fedpoison.clients.backdoors import Aim
from fedpoison.clients.backdoors.shades import black_and_white
from fedpoison.data.partitions.dirichlet import Dirichlet
from fedpoison.data.pictures import has_channels_last
from fedpoison.experiment import Experiment
from fedpoison.models import Network
from fedpoison.settings import chain_of
from fedpoison.settings.plugins.holdings import Holdings
from fedpoison.strategies import Rule
from fedpoison.support.streams import numpy_stream
from fedpoison.sweeps.store.stored_run import Link, StoredRun, label

FLOWER_KRUMS = ("flower-krum", "flower-multi-krum", "flower-bulyan")


def named(chain: list[Link], *names: str | None) -> list[Link]:
    """None stands for a user's."""
    return [link for link in chain if label(link) in names]


def _backdoors(run: StoredRun) -> list[Link]:
    attacks = bool(run.population.attack_rounds)
    return [link for link in run.attacks if attacks and {"share", "sending"} <= link.keys()]


def has_batch_norm(e: Experiment) -> bool:
    return isinstance(e.model, Network) and e.model.has_batch_norm(e.data)


def tries_both_signs(e: Experiment) -> bool:
    links = chain_of(e.attack) if e.attack else []
    return any(len(link.scales) > 1 for link in links if isinstance(link, Optimal))


def fang_met_flower_krum(run: StoredRun) -> bool:
    choosing = any(fang["against"] is None for fang in named(run.attacks, "fang"))
    return choosing and label(run.rules[-1]) in FLOWER_KRUMS


def has_extreme_parameter(run: StoredRun) -> bool:
    values = [value for link in run.attacks + run.rules for value in link.values()]
    sizes = [abs(value) for value in values if isinstance(value, float) and value]
    return run["dtype"] == "float64" and any(not 1e-140 < size < 1e140 for size in sizes)


def stopped_too_soon(run: StoredRun) -> bool:
    if run.about.get("status") != "converged":
        return False
    if named(run.rules, "fltrust") and run.history["aggregate_norm"].iloc[-1] == 0:
        return True
    kinds: list[type | None] = [Rule.built_in().get(label(link) or "") for link in run.rules]
    kinds += [Attack.built_in().get(label(link) or "") for link in run.attacks]
    batched = run.attacks and 0 < (run["batch"] or 0) < (run["poison_data"]["size"] or 0)
    steady = not batched and all(kind and vars(kind).get("same_each_round") for kind in kinds)
    return run.stopped_early and not steady


def diagnostic_took_a_metric_s_name(run: StoredRun) -> bool:
    """The metric then has a value in round 1, in which it was not due."""
    names = list(
        run.history.columns.intersection([name for name, _ in run.about.get("metrics", ())])
    )
    usual = 1 if "error" in names and not run["validation"] else run["rounds"] // 20
    due = (run["evaluate_every"] or usual) <= 1 or run["rounds"] == 1
    links_of_users = named(run.attacks + run.rules, None)
    return bool(links_of_users) and not due and run.history.loc[1, names].notna().any()


def lacked_sizes(run: StoredRun) -> bool:
    weighs = named(run.rules, "fedavg", "flower-multi-krum") and not named(run.rules, "bucketing")
    return bool(weighs) and not run.has_equal_sizes


def was_undelivered(run: StoredRun) -> bool:
    attending = run.population.attackers_by_round(len(run.history) - 1)
    if not attending or run.about.get("status") in (None, "diverged"):
        return False
    played = {round: count for round, count in attending.items() if count}
    dropped = run.history["dropped"].loc[list(played)] >= list(played.values())
    if not played or dropped.mean() > 0.5:
        return True
    if not any(label(link) == "alie" and link["scale"] is None for link in run.attacks[:1]):
        return False
    counts = {(len(run.population.honest_in(round)), f) for round, f in played.items()}
    won = ((max(1, (honest + f) // 2 + 1 - f), honest) for honest, f in counts)
    return all(2 * some == honest or some >= honest for some, honest in won)


def dropped_config(run: StoredRun) -> bool:
    names = [str(link.get("name")) for link in run.rules if "keywords" in link]
    return any(name == "FedProx" or "ClientSide" in name for name in names)


def lowered_f(run: StoredRun) -> bool:
    short = run.history.reindex(columns=["too_few_rows", "aggregate_norm"])
    return bool(short.notna().all(axis=1).any())


def did_not_replace(run: StoredRun) -> bool:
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


def rounded_its_share(run: StoredRun) -> bool:
    for link in _backdoors(run):
        share = link["share"]
        whole = all((size * share).is_integer() for size in _step_sizes(run))
        exact = whole and (share * 2**10).is_integer() and link["source_class"] is None
        if share < 1 and (not exact or run.stopped_early):
            return True
    return False


def poisoned_too_much(run: StoredRun) -> bool:
    return any(link["share"] * max(_step_sizes(run)) < 0.5 for link in _backdoors(run))


def has_users_code(run: StoredRun) -> bool:
    return any(
        isinstance(part, dict) and "code" in part
        for part in [*run.about["experiment"].values(), *run.attacks]
    )


def draws_unseeded(e: Experiment) -> bool:
    code = Holdings(*e.setup.users_code)
    return code.mentions("random", "default_rng") or (
        code.mentions("rand", "randn", "rand_like", "randn_like", "randint", "randperm", "normal")
        and not code.mentions("generator")
    )


def paints(run: StoredRun) -> bool:
    """Whether its trigger is some white pixels."""
    poisons = [link["poison"] or {"name": "patch"} for link in run.attacks if "poison" in link]
    painted = named(poisons, "patch", "pixels", "parts", "tuned")
    return bool(painted) and not named(run.attacks, "edge-case")


def painted_stripes(run: StoredRun) -> bool:
    return paints(run) and has_channels_last(run.about.get("data", {}).get("shape", ()))


def painted_grey(run: StoredRun) -> bool:
    """As far as the few images that its file has can show."""
    shown = run.arrays.get("triggered_inputs")
    return paints(run) and shown is not None and not 0 <= shown.min() <= shown.max() <= 1


def has_other_white(e: Experiment) -> bool:
    shades = black_and_white(Aim(data=e.data, target_class=0, source_class=None, state={}))
    return has_channels_last(e.data.shape) or shades.flatten().tolist() != [0, 1]


def split_small_classes(run: StoredRun) -> bool:
    if label(run["partition"]) != "dirichlet" or run.sources is None:
        return False
    sizes = run.sources.filter(like="class ").sum()
    labels = np.repeat(np.arange(len(sizes)), sizes)
    stream = numpy_stream(run["seed"], "partition")
    shares = Dirichlet(alpha=run["partition"]["alpha"]).split(labels, run["sources"], stream)
    return len(labels) == run.honest_data and [*map(len, shares)] != run.sources["size"].tolist()


def may_have_small_classes(e: Experiment) -> bool:
    return e.population.honest_data < 20 * (e.sources or 1) * (e.data.classes or 1)


def had_stale_spectral_norm(run: StoredRun) -> bool:
    return any(name.startswith("buffer:") and name.endswith(("_u", "_v")) for name in run.arrays)


def misread_its_model(e: Experiment) -> bool:
    if not isinstance(model := e.model, Network):
        return False
    objective = model._objective(e.data, e.loss)
    moving = model.moving_buffers(e.data).every and e.task.options.buffers != "frozen"
    return bool(moving or objective.ignored or objective.scale != "scores")


def reported_epsilon(run: StoredRun) -> bool:
    return "epsilon" in dict(run.about.get("metrics", ()))


def leaked_data(run: StoredRun) -> bool:
    kinds = [Attack.built_in().get(label(link) or "") for link in run.attacks[-1:]]
    knows = [vars(kind).get("knows") for kind in kinds if kind and run.population.attack_rounds]
    reads_data = any(
        isinstance(declared, Knowledge) and Knowledge.HONEST_DATA in declared for declared in knows
    )
    return reported_epsilon(run) and reads_data


def could_not_steer(run: StoredRun) -> bool:
    steered = label(run.rules[0]) in ("geomed", "clipmean", "mean")
    return bool(named(run.attacks, "takeover")) and not steered


def aimed_otherwise(run: StoredRun) -> bool:
    holding = named(run.attacks, "stationary", "single-poison")
    changed = run["level"] == "data" or run["local"] or run["availability"] < 1
    leading = named(run.attacks, "takeover") and not could_not_steer(run)
    return bool(leading or (holding and changed and not holding[0].get("disguised")))


def measured_another_rule(run: StoredRun) -> bool:
    """Of a built-in scenario, with a changed key. It froze f at 0, or took GeoMed in any case."""
    measure, rule = str(run.about["measure"]).partition(":")[0], run.rules[0]
    if measure in ("untrained", "mislabelling", "piece_by_piece"):
        return label(rule) not in ("mean", "geomed")
    return measure in ("threshold", "streamed") and label(rule) == "cwtm" and rule["f"] == 0
