"""Rules, attacks and the rest of a round as their formulas, for the plain simulator."""

import math

import numpy as np
import torch
from scipy import optimize, stats

from tests import definitions


def norms(rows):
    return np.linalg.norm(rows, axis=-1, keepdims=True)


def clipped(rows, radius):
    return rows * np.minimum(1, radius / np.maximum(norms(rows), 1e-300))


def geomed(rows):
    for row in rows:
        others = (rows - row)[norms(rows - row)[:, 0] > 0]
        if norms((others / norms(others)).sum(0)) <= len(rows) - len(others):
            return row
    point = np.median(rows, axis=0) + 1e-7
    for _ in range(300):
        point = np.average(rows, 0, 1 / norms(rows - point)[:, 0])

    def pull(point):
        return ((rows - point) / norms(rows - point)).sum(0)

    found = optimize.root(pull, point, tol=1e-14).x
    return found if norms(pull(found)) < 1e-9 else np.full_like(found, np.nan)


def centered_clipping(rows, now, rule):
    for _ in range(rule.iterations):
        centre = now.memory.get("centre", 0)
        now.memory["centre"] = centre + clipped(rows - centre, rule.radius).mean(0)
    return now.memory["centre"]


def dnc(rows, now, rule):
    survivals, kept = np.zeros(len(rows)), len(rows) - int(rule.c * now.f)
    for _ in range(rule.iterations if rule.coordinates < rows.shape[1] else 1):
        part = rows[:, torch.randperm(rows.shape[1], generator=now.generator).numpy()]
        gaps = (part - part.mean(0))[:, : rule.coordinates]
        survivals[np.square(gaps @ np.linalg.svd(gaps)[2][0]).argsort()[:kept]] += 1
    return rows[survivals == survivals.max()].mean(0)


def bucketing(rows, now, rule):
    buckets = torch.randperm(len(rows), generator=now.generator).numpy() // rule.size
    now.sizes = None
    means = [rows[buckets == bucket].mean(0) for bucket in np.unique(buckets)]
    return aggregate(np.array(means), now, rule.then)


def rlr(rows, now, rule):
    agreed = np.abs(np.sign(rows).sum(0)) >= rule.threshold
    return np.where(agreed, 1, -1) * aggregate(rows, now, rule.then)


def multi_krum(rows, now, rule):
    best = definitions.krum_scores(rows, now.f).argsort()
    return rows[best[: rule.m or len(rows) - now.f]].mean(0)


def with_f(definition):
    return lambda rows, now, rule: definition(rows, now.f)


def before(definition):
    return lambda rows, now, rule: aggregate(definition(rows, now.f), now, rule.then)


RULES = {
    "mean": lambda rows, now, rule: np.average(rows, 0, now.sizes if rule.weighted else None),
    "fedavg": lambda rows, now, rule: np.average(rows, 0, now.sizes),
    "cwmed": lambda rows, now, rule: np.median(rows, axis=0),
    "fedmedian": lambda rows, now, rule: np.median(rows, axis=0),
    "geomed": lambda rows, now, rule: rows.mean(0) if len(rows) == 2 else geomed(rows),
    "clipmean": lambda rows, now, rule: clipped(rows, rule.radius).mean(0),
    "fedtrimmedavg": with_f(definitions.cwtm),
    **{
        name: with_f(getattr(definitions, name))
        for name in ("cwtm", "krum", "bulyan", "mda", "caf", "meamed")
    },
    "multi-krum": multi_krum,
    "centered-clipping": centered_clipping,
    "dnc": dnc,
    "nnm": before(definitions.nnm),
    "arc": before(definitions.arc),
    "bucketing": bucketing,
    "rlr": rlr,
}


MAY_TIE = ("krum", "multi-krum", "bulyan", "mda", "dnc", "caf")


def aggregate(rows, now, rule):
    """A link's own f holds for it, and for those after it that have none."""
    now.f = now.f if getattr(rule, "f", None) is None else rule.f
    if now.ties and rule.label() in MAY_TIE:
        rows = now.ties.permutation(rows)
    return RULES[rule.label()](rows, now, rule)


def bears(rule, f, n):
    """Whether a chain's preconditions hold."""
    name = rule.label()
    least = {"krum": 2 * f + 3, "multi-krum": 2 * f + 3, "bulyan": 4 * f + 3}.get(name, 2 * f + 1)
    if name == "bucketing":
        return bears(rule.then, f, math.ceil(n / rule.size))
    if "f" not in type(rule).model_fields:
        least = getattr(rule, "threshold", 1)
    fits = n >= least and getattr(rule, "c", 0) * f < n
    return fits and (not rule.wraps or bears(rule.then, f, n))


def alie(honest, now, attack):
    n, f = len(honest) + now.attackers, now.attackers
    won = max(1, n // 2 + 1 - f)
    z = stats.norm.ppf((n - f - won) / (n - f)) if won < n - f else 0
    return honest.mean(0) + (-z if attack.scale is None else attack.scale) * deviation(honest)


def deviation(honest):
    return honest.std(0, ddof=min(1, len(honest) - 1))


def within_spread(reduce):
    def attack(honest, now, attack):
        mean = honest.mean(0)
        away = {"deviation": deviation(honest), "mean": mean, "sign": np.sign(mean)}
        away, allowed = away[attack.direction], reduce(definitions.squares(honest), axis=1)
        allowed = allowed.min() if getattr(attack, "within", "") == "least" else allowed.max()
        if len(honest) < 2:
            return mean

        def excess(reach):
            return reduce(np.square(honest - mean + reach * away).sum(1)) - allowed

        return mean - optimize.brentq(excess, 0, 1e9, xtol=1e-15, maxiter=500) * away

    return attack


def gradient_ascent(honest, now, attack):
    return -attack.scale * honest.mean(0) / np.sqrt(np.square(honest.mean(0)).mean())


def gaussian(honest, now, attack):
    noise = torch.randn(now.attackers, len(now.model), generator=now.attackers_generator)
    return (attack.scale * noise).double().numpy()


OF_HONEST_ROWS = {
    "sign-flip": lambda honest, now, attack: -honest.mean(0),
    "ipm": lambda honest, now, attack: -attack.scale * honest.mean(0),
    "alie": alie,
    "min-max": within_spread(np.max),
    "min-sum": within_spread(np.sum),
    "gradient-ascent": gradient_ascent,
}
SENT = OF_HONEST_ROWS | {
    "gaussian": gaussian,
    "non-finite": lambda honest, now, attack: np.full(len(now.model), float(attack.value)),
    "antimodel": lambda honest, now, attack: attack.scale * (now.named("true") - now.model),
    "mpaf": lambda honest, now, attack: (
        attack.scale * (now.model - now.named(attack.target or "untrained")) / now.row_rate
    ),
}
"""The attacks that need no data."""
TRAINED = ("benign", "label-flip", "backdoor", "model-replacement", "class-flip")


def send(link, row, memory, generator):
    """One step of a chain."""
    name = link.label()
    if name == "clip":
        return clipped(row, link.radius)
    if name == "noise":
        return row + link.sigma * torch.randn(len(row), generator=generator).double().numpy()
    row = row + memory.get("lost", 0)
    if name == "top-k":
        kept = np.argsort(-np.abs(row))[: max(1, round(link.share * len(row)))]
        sent = np.where(np.isin(np.arange(len(row)), kept), row, 0)
    else:
        peak, steps = np.abs(row).max() or 1, max(1, 2**link.bits - 2)
        lots = torch.rand(len(row), generator=generator, dtype=torch.float64).numpy()
        levels = np.minimum(np.floor((row / peak + 1) * steps / 2 + lots), steps)
        sent = (2 * levels / steps - 1) * np.abs(row).max()
    memory["lost"] = row - sent if link.error_feedback else 0
    return sent


def rate(optimizer, round, rounds, past=()):
    """`past` has the norms of the aggregates so far, with this round's."""
    first, schedule, played = optimizer.lr, optimizer.schedule, round - 1
    match schedule.label():
        case "constant":
            return first
        case "exponential":
            return first * schedule.gamma**played
        case "step":
            return first * schedule.gamma ** (played // schedule.step_size)
        case "cosine":
            span = schedule.t_max or rounds
            fall = (1 + math.cos(math.pi * min(played, span) / span)) / 2
            return schedule.eta_min + (first - schedule.eta_min) * fall
        case "appendix-g":
            checks = range(schedule.every, len(past), schedule.every)
            failed = sum(past[check] >= past[check - schedule.every] for check in checks)
            return first * schedule.shrink**failed / math.sqrt(len(past))


def projected(point, constraint):
    if constraint is None or constraint.label() == "l2":
        return clipped(point, constraint.radius) if constraint else point
    if np.abs(point).sum() <= constraint.radius:
        return point

    def shrunk(by):
        return np.sign(point) * np.maximum(np.abs(point) - by, 0)

    def excess(by):
        return np.abs(shrunk(by)).sum() - constraint.radius

    return shrunk(optimize.brentq(excess, 0, np.abs(point).max(), xtol=1e-15, rtol=1e-15))
