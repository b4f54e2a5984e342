"""A result folder, opened from Python."""

import warnings
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from fedpoison.errors import ConfigError, brief
from fedpoison.result import Result
from fedpoison.sweeps.store.outcome import Outcome


class StoredResults:
    """The runs of the last command that used a folder. None of your code is run to read them."""

    def __init__(self, folder: str | Path) -> None:
        self._outcome = Outcome.read(Path(folder).expanduser())
        for sentence in self._outcome.outdated():
            warnings.warn(sentence, stacklevel=3)

    def __repr__(self) -> str:
        return f"<{len(self._outcome.runs):,} runs in {self._outcome.store.folder}>"

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each run, as in results.csv."""
        return self._outcome.table()

    @cached_property
    def history(self) -> pd.DataFrame:
        """A row for each run and round: the swept keys, `seed`, `run`, `round`, and its record."""
        store, parts = self._outcome.store, []
        for where, key in self._outcome.runs:
            if store.holds(key):
                rounds = store.history(key).reset_index()
                rounds = rounds.rename(columns={k: f"history.{k}" for k in (*where, "run")})
                parts.append(
                    pd.concat([pd.DataFrame({**where, "run": key}, rounds.index), rounds], axis=1)
                )
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()

    def result(self, run: str | int) -> Result:
        """Of the run with this key in the column `run`, or in this row of the table."""
        keys = [key for _, key in self._outcome.runs]
        key = run if isinstance(run, str) or not -len(keys) <= run < len(keys) else keys[run]
        if not isinstance(key, str) or key not in keys:
            raise ConfigError(
                f"there is no run {brief(run)}: take one from the table's column 'run'"
            )
        if not self._outcome.store.holds(key):
            cause = self._outcome.failures.get(key, "it has not finished")
            raise ConfigError(f"run {key} has no result: {cause}")
        return replace(self._outcome.store.load(key), status=self._outcome.status(key))  # type: ignore[arg-type]


def load(folder: str | Path) -> StoredResults:
    """Open a result folder.

    Args:
        folder: one that a command has written.

    Returns:
        Its runs, with their `table`, their `history` and each one's `result(run)`.

    Examples:
        >>> import fedpoison as fp
        >>> stored = fp.load("results/quickstart")  # doctest: +SKIP
        >>> stored.table.groupby("poisons")["error"].min()  # doctest: +SKIP
    """
    return StoredResults(folder)
