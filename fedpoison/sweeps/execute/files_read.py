"""The files that users' code reads during some runs, which are stored with their results."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext

from fedpoison.support.reads import IN_DOUBT, Reads
from fedpoison.sweeps.plan.sweep import Cell
from fedpoison.sweeps.store.runs import Runtime


class FilesRead:
    """A run answers for what earlier ones read too, since their code may have kept it."""

    def __init__(self, runs: Mapping[str, Cell], runtime: Runtime) -> None:
        self._reads, self._is_local = Reads(by_users=True), runtime.engine == "local"
        self._may_read: dict[str, bool] = {}  # of the runs that have a user's code
        for key, cell in runs.items():
            if (code := cell.users_code()).has_code:
                self._may_read[key] = code.may_read_files
                self._reads.note_named(code.texts)

    def watched(self) -> AbstractContextManager[None]:
        """While the runs are done."""
        return self._reads.watched() if self._may_read else nullcontext()

    def add(self, earlier: Mapping[str, str]) -> None:
        """Those that a checkpoint was made from."""
        self._reads.states.update(earlier)

    def of(self, key: str) -> dict[str, str]:
        """So far. Flower's clients run in other processes, which are not watched."""
        if key not in self._may_read:
            return {}
        if self._may_read[key] and not self._is_local:
            return IN_DOUBT
        return self._reads.record(may_read=self._may_read[key])
