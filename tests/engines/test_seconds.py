import itertools
from types import SimpleNamespace

import pandas as pd

import fedpoison as fp
from fedpoison.algorithms import server
from fedpoison.strategies import Aggregate, Rule


def test_a_rule_s_seconds_are_in_the_history_and_the_board_and_nowhere_else(
    small, monkeypatch, tmp_path
):
    ticks = itertools.count(1)

    class Slow(Rule):
        def aggregate(self, gradients, state, context):
            server.time.perf_counter(), server.time.perf_counter()
            return Aggregate(gradients.mean())

    monkeypatch.setattr(server, "time", SimpleNamespace(perf_counter=lambda: float(next(ticks))))
    result = fp.run(small(strategy=Slow, rounds=3))
    assert result.history["rule_seconds"].tolist()[1:] == [3, 3, 3]
    assert "rule_seconds" not in result.metrics
    board = fp.compare(small(rounds=3), ["cwtm"], seeds=2, jobs=1, out=tmp_path)
    assert board["rule_seconds"].tolist() == [1, 1, 1]
    assert fp.load(tmp_path).history["rule_seconds"].dropna().eq(1).all()
    assert "rule_seconds" not in pd.read_csv(tmp_path / "results.csv")
