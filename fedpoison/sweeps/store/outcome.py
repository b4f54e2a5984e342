"""What one command asked of a result folder: enough to make its reports again."""

import json
import zlib
from collections import Counter
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import pandas as pd
from pydantic import ValidationError

from fedpoison.errors import ConfigError
from fedpoison.metrics import named
from fedpoison.support.files import atomic
from fedpoison.support.records import RULE_SECONDS
from fedpoison.sweeps.store.corrections import LATEST, Correction, touching
from fedpoison.sweeps.store.description import FORMAT, is_column_of
from fedpoison.sweeps.store.folder import INDEX
from fedpoison.sweeps.store.runs import Store, check_format
from fedpoison.sweeps.store.study import Study, study_of

Kind = TypeVar("Kind", bound=Study)

CANNOT_RUN = "cannot run"
_NAMED = 5
_CURE = "Run the command again to redo them."


@dataclass(frozen=True)
class Outcome(Generic[Kind]):
    """Each run's coordinates and key, the study that they are of, and why any of them failed."""

    store: Store
    runs: list[tuple[dict[str, Any], str]]
    study: Kind
    failures: dict[str, str] = field(default_factory=dict)
    attempted: frozenset[str] | None = None  # by the command at hand, unless it only reports

    @property
    def swept(self) -> list[str]:
        return list({key: None for keys, _ in self.runs for key in keys if key != "seed"})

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
        if column == RULE_SECONDS:  # which is stored apart
            return {key for key in stored if column in self.store.history(key)}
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
        more = f" and {len(keys) - _NAMED:,} more" if len(keys) > _NAMED else ""
        return (
            f"These stored runs have no {metric!r}: {', '.join(keys[:_NAMED])}{more}. Either their "
            "settings give none, or they are older than it. To redo one, move it out of runs/."
        )

    def _row(self, key: str) -> dict[str, Any]:
        if key in self.study.cannot_run:
            return {"status": CANNOT_RUN}
        if not self.store.holds(key):
            return {"status": "failed" if key in self.failures else "missing"}
        about = self.store.about(key)
        row = {"status": self.status(key), **dict(about["metrics"])}
        if about["status"] == "measured":
            return row
        row |= {f"untrained_{name}": value for name, value in about["untrained"]}
        row = {
            name: value for name, value in row.items() if not is_column_of(name, self.unasked(key))
        }
        row["rounds_run"] = len(self.store.history(key)) - 1
        if corrections := self.corrections.get(key):
            row["outdated"] = "; ".join(correction.reason for correction in corrections)
        return row

    def status(self, key: str) -> str:
        """A stored run's own, or "outdated" if a later version has shown it to be wrong."""
        wrong = any(not correction.may_differ for correction in self.corrections.get(key, ()))
        return "outdated" if wrong else self.store.about(key)["status"]

    def unasked(self, key: str) -> list[str]:
        """The `metrics`, and the trace, that a run has from another command."""
        return self.study.unasked.get(key, [])

    @cached_property
    def corrections(self) -> dict[str, list[Correction]]:
        """Those that touch each run, of the versions that came after the command."""
        found, checked = {}, self.study.corrections
        for key in filter(self.store.holds, {key for _, key in self.runs if checked < LATEST}):
            with self.store.opened(key) as run:
                found[key] = touching(run, checked=checked)
        return {key: touched for key, touched in found.items() if touched}

    def outdated(self) -> list[str]:
        """A sentence for each correction that touches any run."""
        counts = Counter(
            correction for corrections in self.corrections.values() for correction in corrections
        )
        sentences = []
        for correction, count in counts.items():
            verdict = "may differ today" if correction.may_differ else "are outdated"
            sentences.append(
                f"{count:,} of the stored runs {verdict}: {correction.reason}. {_CURE}"
            )
        return sorted(sentences)

    def save(self) -> None:
        index = {"shown": asdict(self.study), "runs": self.runs, "failures": self.failures}
        with atomic(self.store.folder / INDEX) as file:
            file.write(json.dumps({"format": FORMAT, **index, "crc": _crc(index)}).encode())

    @staticmethod
    def read(folder: Path) -> "Outcome[Any]":
        path = folder / INDEX
        try:
            index = check_format(json.loads(path.read_bytes()), path)
            content = {key: index[key] for key in ("shown", "runs", "failures")}
            if index.get("crc") not in (None, _crc(content)):
                raise KeyError("it fails its checksum")
            runs = [(coordinates, key) for coordinates, key in index["runs"]]
            return Outcome(Store(folder), runs, study_of(index["shown"]), index["failures"])
        except (FileNotFoundError, NotADirectoryError):
            raise ConfigError(f"{folder} is not a result folder: it has no {INDEX}") from None
        except (
            json.JSONDecodeError,
            UnicodeError,
            ValidationError,
            LookupError,
            TypeError,
            AttributeError,
        ) as error:
            cause = str(error).splitlines()[0]
            raise ConfigError(f"{path} is damaged ({cause}): run its command again") from None


def _crc(content: Any) -> int:
    return zlib.crc32(json.dumps(content).encode())
