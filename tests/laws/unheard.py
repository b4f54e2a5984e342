"""The exceptions to law 3: where a key may be without effect, and why it is not refused."""

from fnmatch import fnmatch

from fedpoison.clients import Knowledge
from fedpoison.data.partitions import IID
from fedpoison.models import LinearModel
from fedpoison.models.parameters import with_true_model
from tests.spies import roster_of


def no_attack(e):
    is_meant = "poisons" in e.model_fields_set or e.attack is None
    return is_meant and not (e.attack and e.poisons and e.population.attack_rounds)


def has_no_data(e):
    return not e.threat.trains and e.level == "gradient"


def one_local_step(e):
    return e.local.steps_for(e.population.honest_data // e.sources, e.batch) == 1


def named(*names):
    return lambda e: e.attack and e.attack.title.rpartition("+")[2] in names


OF_ATTACKERS = (
    "attack attack.* attack_rounds level poison_data.* placed sample_attackers compromised"
)
EXCEPTIONS = [
    (
        "algorithm",
        lambda e: e.method.algorithm.label() in ("fedavg", "fedsgd"),
        "its default may be named, and the others may all be refused",
    ),
    (
        OF_ATTACKERS,
        no_attack,
        "poisons = 0, or attackers that behave, was asked for: it is a sweep's baseline",
    ),
    (
        "poison_data.size poison_data.skewed poison_data.fixed",
        has_no_data,
        "a comparison gives them to all its attacks, of which some use no data",
    ),
    (
        "poison_data.skewed",
        lambda e: (
            e.compromised or type(e.partition) is IID or Knowledge.OWN_DATA not in e.attack.knows
        ),
        "the attackers' data are the same either way, where sources are alike or were taken over",
    ),
    (
        "poison_data.fixed level poison_data.inversion*",
        lambda e: e.attack.data_only,
        "an attack on data alone inverts nothing, and gives the same data in each round and level",
    ),
    (
        "poison_data.fixed",
        lambda e: e.attack.uses_data and (e.batch or 99) >= e.population.data_per_attacker,
        "attackers that use all their data in each step poison the same ones anyway",
    ),
    (
        "poison_data.fixed",
        lambda e: len(e.population.attack_rounds) == 1,
        "poisons that are used in one round are the same whether or not they are kept",
    ),
    (
        "optimizer.momentum",
        lambda e: getattr(e.optimizer.schedule, "t_max", None) == 1,
        "momentum acts from the second step on, and this schedule has ended by then",
    ),
    (
        "poison_data.fixed",
        lambda e: e.level == "gradient" and not e.attack.defines("data"),
        "a comparison gives it to all its attacks, of which some train on clean data",
    ),
    ("attack.poison.data", lambda e: True, "it is an upper limit, and the attackers hold fewer"),
    ("sample_attackers", lambda e: e.compromised or e.placed, "true is implied. False is refused"),
    (
        "strategy.iterations strategy.*.iterations",
        lambda e: "dnc" in e.rule.title,
        "each of DnC's iterations takes the same coordinates, where it takes them all",
    ),
    ("buffers", lambda e: True, "these models have none, and a sweep may set one beside a ResNet"),
    ("*.input", lambda e: True, "these data have one input, which may be named"),
    (
        "partition.least",
        lambda e: min(map(len, roster_of(e).shares)) > e.partition.least or e.partition.balanced,
        "it is a lower limit, and every source holds more",
    ),
    ("lazy", lambda e: True, "false is what these data have anyway"),
    (
        "local_lr",
        lambda e: e.local_steps == 1,
        "one step is the baseline of a sweep over local_steps. Without that key it is refused",
    ),
    (
        "local.proximal local.optimizer.momentum",
        one_local_step,
        "they act from the second local step on",
    ),
    (
        "local.optimizer.momentum",
        lambda e: e.method.algorithm.label() == "scaffold",
        "0 is the default, and SCAFFOLD refuses any other",
    ),
    (
        "tolerance",
        lambda e: not e.setup.tests_convergence,
        "a run on batches has no test of convergence, and a sweep over `batch` has both",
    ),
    (
        "average_last",
        lambda e: (e.evaluate_every or 1) >= e.rounds or e.tolerance > 0.1 or e.stop_norm,
        "the run has one evaluation, and a script's quick version shortens its runs",
    ),
    (
        "strategy.f strategy.*.f",
        lambda e: e.rule._assumed_f is None,
        "bucketing only passes f on, and the next rule has none",
    ),
    (
        "*.weighted",
        lambda e: not e.sources or e.partition.label() == "groups" or "bucketing" in e.rule.title,
        "all participants hold equally many data",
    ),
    ("attack.value", named("non-finite"), "NaN and infinity are dropped alike"),
    (
        "*.target attack.near",
        lambda e: with_true_model(e.data, e.model) is None,
        "only 'untrained' exists here, which is the default",
    ),
    (
        "attack.know_start",
        lambda e: isinstance(e.model, LinearModel),
        "a linear model starts from zero under every seed",
    ),
    (
        "constraint",
        lambda e: e.constraint is None or e.constraint.radius >= 1,
        "a ball that training does not reach changes nothing",
    ),
    (
        "attack.warmup attack.poison.weight attack.poison.epochs strategy.draws strategy.samples "
        "strategy.window strategy.penalty strategy.suspects",
        lambda e: True,
        "they tune a score or an estimate from which one choice is made, and the choice may stay",
    ),
]


def excuse(key, experiment):
    """The reason why this key need not be heard in this experiment, if there is one."""
    for patterns, applies, reason in EXCEPTIONS:
        if any(fnmatch(key, pattern) for pattern in patterns.split()) and applies(experiment):
            return reason
    return None
