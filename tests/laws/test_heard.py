"""Law 3: another value for any key changes the run, or is refused before training."""

import pytest
from hypothesis import assume

import fedpoison as fp
from tests.laws import generated
from tests.laws.unheard import excuse


def is_heard(settings, key):
    """Whether some other value changes the run, or else every other value is refused."""
    if (first := generated.run(settings)) is None:
        return False
    experiment, ignored = fp.Experiment(**settings), []
    for value in generated.options(experiment).get(key, ()):
        other = generated.changed(settings, key, value)
        if (changed := generated.made(other)) is None or is_the_same(changed, experiment):
            continue
        if (result := generated.run(other)) is not None:
            if generated.facts(result) != generated.facts(first):
                return True
            ignored.append(value)
    return not ignored


def is_the_same(one, other):
    return repr(one.describe()) == repr(other.describe())


def unmasked(settings, key):
    """The same run, and then some in which the numbers cannot hide the key's effect.

    A rule may reject the attackers whatever they send, nobody may answer, a threshold may not be
    reached, or a constraint may zero the first layer.
    """
    yield settings
    changes = [{"availability": 1.0, "rounds": 8, "tolerance": 0, "stop_norm": 0}, {"seed": 5}]
    if key.startswith("strategy."):
        changes += [
            {"partition": "iid(spread=3)"},
            {"attack": "gaussian"},
            {"attack": "alie(scale=1)"},
        ]
    else:
        changes += [{"strategy": "mean(weighted=true)"}, {"constraint": None}]
    for change in changes:
        for name, value in change.items():
            if not key.startswith(name) and generated.made(settings | {name: value}):
                settings = settings | {name: value}
        yield settings


def law(settings, chance):
    first, experiment = generated.run(settings), fp.Experiment(**settings)
    assume(first is not None and first.status != "diverged")
    for key in chance.sample(sorted(generated.options(experiment)), 4):
        if not excuse(key, experiment):
            assert any(is_heard(own, key) for own in unmasked(settings, key)), key


@generated.sampled(25)
def test_another_value_changes_the_run_or_is_refused(count):
    generated.check(law, count)


def test_an_attack_without_attackers_is_refused_unless_they_are_given_as_0():
    settings = generated.TASKS[0] | {"attack": "ipm", "rounds": 2}
    with pytest.raises(fp.ConfigError, match="give `poisons`"):
        fp.run(fp.Experiment(**settings))
    assert fp.run(fp.Experiment(**settings, poisons=0)).rounds == 2


def test_groups_are_the_sources_unless_another_partition_is_given():
    settings = {"data": generated.pictures(grouped=True), "model": "softmax", "rounds": 1}
    for given in ({}, {"sources": 9}):
        sources = fp.run(fp.Experiment(**settings, **given)).sources
        assert list(sources.index) == list(map(str, range(9)))
    with pytest.raises(fp.ConfigError, match="9 groups"):
        fp.Experiment(**settings, sources=4)
    assert len(fp.run(fp.Experiment(**settings, sources=4, partition="iid")).sources) == 4


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"level": "data"}, "no attackers"),
        ({"attack_rounds": [1]}, "no attackers"),
        ({"compromised": True}, "no attackers"),
        ({"local_lr": 0.1}, "local_steps"),
        ({"compromised": True, "poisons": 1, "sampled": 3, "sample_attackers": False}, "always"),
    ],
    ids=str,
)
def test_a_key_that_lacks_its_partner_is_refused(keys, cause):
    with pytest.raises(fp.ConfigError, match=cause):
        fp.run(fp.Experiment(**generated.TASKS[0], sources=4, **keys))
