"""What one command asked of a result folder: enough to make its reports again."""

import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from fedpoison.errors import ConfigError
from fedpoison.metrics import named
from fedpoison.support.files import atomic
from fedpoison.sweeps.folder import INDEX
from fedpoison.sweeps.store import FORMAT, Store, check_format

_NAMED = 5


@dataclass(frozen=True)
class Outcome:
    """Each run's coordinates and key, why any of them failed, and how they are to be `shown`."""

    store: Store
    runs: list[tuple[dict[str, Any], str]]
    failures: dict[str, str] = field(default_factory=dict)
    shown: dict[str, Any] = field(default_factory=dict)
    attempted: frozenset[str] | None = None  # by the command at hand, unless it only reports

    @property
    def swept(self) -> list[str]:
        return list({key: None for keys, _ in self.runs for key in keys if key != "seed"})

    @property
    def absent(self) -> str:
        """What a table calls a cell without a result."""
        return "failed" if self.failures else "missing"

    def table(self) -> pd.DataFrame:
        """A row for each run: the swept keys, the seed, the status and the metrics."""
        table = pd.DataFrame([{**keys, **self._row(key)} for keys, key in self.runs])
        first = [*self.swept, "seed"]
        return table[first + [column for column in table if column not in first]].assign(
            run=[key for _, key in self.runs]
        )

    def recording(self, column: str) -> set[str]:
        """The runs whose history has this column."""
        stored = filter(self.store.holds, {key for _, key in self.runs})
        return {key for key in stored if column in self.store.about(key)["history_columns"]}

    def lacking(self, metric: str, table: pd.DataFrame) -> str | None:
        """A sentence that names the stored runs without a metric, from their `table`."""
        without = table["status"].isin(["converged", "unconverged"])
        if metric in table:
            without &= table[metric].isna()
        elif not hasattr(named(metric), "name"):
            return None
        if not len(keys := table["run"][without].unique()):
            return None
        more = f" and {len(keys) - _NAMED:,} more" * (len(keys) > _NAMED)
        return (
            f"These stored runs have no {metric!r}: {', '.join(keys[:_NAMED])}{more}. Either their "
            "settings give none, or they are older than it. To redo one, move it out of runs/."
        )

    def _row(self, key: str) -> dict[str, Any]:
        if not self.store.holds(key):
            return {"status": "failed" if key in self.failures else "missing"}
        about = self.store.about(key)
        row = {"status": about["status"], **dict(about["metrics"])}
        if about["status"] == "measured":
            return row
        untrained = {f"untrained_{name}": value for name, value in about["untrained"]}
        return {**row, **untrained, "rounds_run": len(self.store.history(key)) - 1}

    def save(self) -> None:
        index = {"shown": self.shown, "runs": self.runs, "failures": self.failures}
        with atomic(self.store.folder / INDEX) as file:
            file.write(json.dumps({"format": FORMAT, **index, "crc": _crc(index)}).encode())

    @classmethod
    def read(cls, folder: Path) -> "Outcome":
        path = folder / INDEX
        try:
            index = check_format(json.loads(path.read_bytes()), path)
            content = {key: index[key] for key in ("shown", "runs", "failures")}
            if "kind" not in index["shown"] or index.get("crc") not in (None, _crc(content)):
                raise KeyError("it fails its checksum")
            runs = [(coordinates, key) for coordinates, key in index["runs"]]
            return cls(Store(folder), runs, index["failures"], index["shown"])
        except (FileNotFoundError, NotADirectoryError):
            raise ConfigError(f"{folder} is not a result folder: it has no {INDEX}") from None
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
            raise ConfigError(f"{path} is damaged ({error}): run its command again") from None


def _crc(content: Any) -> int:
    return zlib.crc32(json.dumps(content).encode())
