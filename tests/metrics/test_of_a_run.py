"""Detection rates and lifespans, against counts made by hand."""

import numpy as np
import pandas as pd
import pytest
import torch

from fedpoison import metrics
from fedpoison.gradients import Dense
from fedpoison.strategies import Aggregate, Context, PreRule, Rule
from tests.pictures import experiment, run


class LongestThree(Rule):
    def aggregate(self, gradients, state, context):
        norms = gradients.norms()
        return Aggregate(gradients.median(), rejected=norms >= norms.topk(3).values[-1])


def test_detection_rates_come_from_counts_over_all_rounds():
    result = run(strategy=LongestThree, attack="gaussian", attack_rounds=[2, 5])
    # 2 attackers in each of 2 rounds are caught, and the other 14 of 18 rejections are of 44 rows.
    rates = {"detection_recall": 1, "detection_precision": 4 / 18, "false_positive_rate": 14 / 44}
    assert rates.items() <= result.metrics.items()
    table = result.rejections
    assert table.groupby("round")["rejected"].sum().tolist() == [3] * 6
    attackers = result.sources.index[result.sources["compromised"] == 1]
    caught = table[table["attacking"] & table["rejected"]][["round", "source"]]
    assert caught.to_numpy().tolist() == [[r, source] for r in (2, 5) for source in attackers]


def test_rates_without_meaning_are_left_out():
    assert not {"detection_recall", "false_positive_rate"} & run(strategy="cwmed").metrics.keys()
    quiet = run(strategy="multi-krum")
    assert "detection_recall" not in quiet.metrics
    assert quiet.metrics["false_positive_rate"] == 2 / 8


def test_a_nan_row_counts_as_rejected():
    with pytest.warns(UserWarning, match="every poison held NaN"):
        result = run(strategy="multi-krum(f=0)", attack="non-finite")
    assert (result.metrics["detection_recall"], result.metrics["false_positive_rate"]) == (1, 0)


def test_a_round_of_nothing_but_nan_is_counted():
    with pytest.warns(UserWarning, match="every poison held NaN"):
        result = run(
            strategy="foolsgold", attack="non-finite", sampled=2, placed=2, attack_rounds=[3]
        )
    assert result.metrics["detection_recall"] == 1
    assert result.rejections["round"].nunique() == 6


@pytest.mark.parametrize(
    ("success", "lifespan"),
    [([1, 0.9, 0.5, 0.4, 0.8], 6), ([0.3, 1, 1, 1, 1], 0), ([1] * 5, 8)],
    ids=["falls", "never took", "outlasts the run"],
)
def test_lifespan_counts_from_the_last_attack_round(success, lifespan):
    e = experiment(attack="backdoor", attack_rounds=[2, 4], rounds=12)
    history = pd.DataFrame({"attack_success": [0.0, *[np.nan] * 12]})
    history.loc[4::2, "attack_success"] = success
    found = metrics.of_run(history, e)
    assert (found["attack_end_success"], found["lifespan"]) == (success[0], lifespan)
    assert metrics.of_run(history, e.replace(attack_rounds="all")).keys() == {"bytes_sent"}


def test_a_backdoor_is_tested_as_its_attack_ends():
    result = run(attack="backdoor", attack_rounds=[3], evaluate_every=5, average_last=3)
    assert result.metrics["loss"] == result.history["loss"][[5, 6]].mean()
    assert result.history["attack_success"].dropna().index.tolist() == [0, 3, 5, 6]


ROWS = torch.cat([torch.randn(9, 4, generator=torch.Generator().manual_seed(0)), torch.ones(1, 4)])
ROWS[-1] *= 99


@pytest.mark.parametrize(
    ("name", "count"),
    [("krum", 9), ("multi-krum", 1), ("bulyan", 2), ("mda", 1), ("dnc", 1), ("arc+mda", 1)],
)
def test_rules_that_exclude_rows_say_which(name, count):
    result = Rule.resolve(name).with_default_f(1).apply(Dense(ROWS), None, Context())
    assert result.rejected.sum() == count
    assert result.rejected[-1] or name == "arc+mda"
    assert result.weights is None or torch.equal(result.rejected, result.weights == 0)


def test_a_chain_rejects_the_rows_that_have_no_part_in_its_answer():
    class LastOnes(PreRule):
        def prepare(self, gradients, context):
            return gradients.select(slice(2, None)), None

    def rejected(rule):
        return (
            rule.with_default_f(1)
            .apply(Dense(ROWS), None, Context())
            .rejected.nonzero()[:, 0]
            .tolist()
        )

    assert rejected(LastOnes()) == [0, 1]
    assert rejected(LastOnes(then="multi-krum")) == [0, 1, 9]
    _, outlier = rejected(Rule.resolve("bucketing+multi-krum"))
    assert outlier == 9
