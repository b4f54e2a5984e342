"""Any link of a chain takes its own parameters."""

from pathlib import Path

import pandas as pd
import pytest

import fedpoison as fp
from fedpoison.settings import parsing
from fedpoison.settings.keys import show
from fedpoison.strategies import (
    ARC,
    NNM,
    Bucketing,
    ClipMean,
    CwTM,
    PreRule,
    RobustLearningRate,
    Rule,
)

PRE = """
from fedpoison.strategies import PreRule

class Pre(PreRule):
    x: int = 0
    radius: float = 7
    keep_all: bool = True

    def prepare(self, gradients, context):
        return gradients, None
"""


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("bucketing(size=3)+cwtm", Bucketing(size=3, then=CwTM())),
        ("bucketing+cwtm(size=3)", Bucketing(size=3, then=CwTM())),
        (" NNM(f=2) + cwtm ", NNM(f=2, then=CwTM())),
        ("nnm+cwtm(f=2)", NNM(f=2, then=CwTM())),
        ("nnm(f=2)+arc+cwtm(f=1)", NNM(f=2, then=ARC(then=CwTM(f=1)))),
        ("bucketing+bucketing(size=3)", Bucketing(then=Bucketing(size=3))),
        ("arc(f=1)+clipmean(radius=1e+3)", ARC(f=1, then=ClipMean(radius=1000))),
    ],
)
def test_a_chain_as_it_is_typed(typed, meant):
    assert Rule.resolve(typed) == Rule.resolve(parsing.value(typed)) == meant
    assert Rule.resolve(show(meant)) == meant


def test_a_file_s_link_takes_parameters_in_a_command_and_in_a_scenario(cli):
    Path("my (old) c++").mkdir()
    Path("my (old) c++/mine.py").write_text(PRE)
    rule = Rule.resolve("my (old) c++/mine.py:Pre+clipmean(radius=2, keep_all=false)")
    assert (rule.radius, rule.keep_all, rule.then.radius) == (7, False, 2)
    chains = ["mine.py:Pre(x=1)+cwtm", "nnm(f=2)+mine.py:Pre(x=2)+cwtm(f=1)"]
    Path("my (old) c++/s.toml").write_text(
        f"data = 'linear(size=20, dim=2)'\nmodel = 'linear'\nrounds = 1\nsweep.strategy = {chains}"
    )
    assert cli("run", "my (old) c++/s.toml", "--out", "out", "--jobs", 1).exit_code == 0
    assert list(pd.read_csv("out/results.csv")["strategy"]) == [
        chain.replace("mine.py:", "") for chain in chains
    ]


def test_a_pre_rule_that_leaves_too_few_rows_is_named(small):
    class Few(PreRule):
        def prepare(self, gradients, context):
            return gradients.select(slice(2)), None

    with pytest.raises(fp.ClientError, match=r"Few left 2 of 123 rows.*nnm needs 2f < n"):
        fp.run(small(strategy=Few(then="nnm+cwtm")))


def test_a_chain_of_objects_has_a_limit_too():
    rule = CwTM()
    for _ in range(parsing.MAX_LINKS - 1):
        rule = NNM(then=rule)
    with pytest.raises(fp.ConfigError, match="at most 16 links"):
        NNM(then=rule)


def test_a_chain_s_f_passes_through_a_link_that_has_none():
    assert NNM(then=RobustLearningRate(then=CwTM(f=1))).with_default_f(2).f == 1
