"""Run these with `pytest`."""

from pathlib import Path

import fedpoison as fp

HERE = Path(__file__).parent
RULE = f"{HERE}/rule.py:NearMedian"


def test_the_rule_keeps_the_contract() -> None:
    fp.check_rule(RULE)


def test_the_rule_stops_an_attack_that_ruins_the_mean() -> None:
    attacked = fp.Experiment(
        data=f"{HERE}/task.py:digits",
        model=f"{HERE}/task.py:network",
        sources=8,
        attack=f"{HERE}/attack.py:Reverse",
        poisons=2,
        optimizer={"lr": 0.5},
        rounds=60,
    )
    assert fp.run(attacked).metrics["accuracy"] < 0.3
    assert fp.run(attacked.replace(strategy=RULE)).metrics["accuracy"] > 0.8
