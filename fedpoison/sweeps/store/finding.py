"""Which stored run, if any, is the one that a cell asks for. In doubt, it is computed again."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property

from fedpoison.settings.plugins.digests import digest
from fedpoison.support.reads import Reads, unchanged
from fedpoison.sweeps.plan.sweep import Broken, Cell
from fedpoison.sweeps.store import corrections, description, format_1
from fedpoison.sweeps.store.runs import Runtime, Store
from fedpoison.sweeps.store.stored_run import StoredRun


class Finder:
    """Gives each cell its key: that of a stored run which is still right, or else a free one."""

    def __init__(self, store: Store, runtime: Runtime) -> None:
        self._store, self._runtime = store, runtime

    def keyed(self, entry: Cell | Broken) -> tuple[str, Cell | Broken]:
        """With the cell's description, which a worker could not take in the same way."""
        if isinstance(entry, Broken):
            return digest(entry.coordinates), entry
        asked = description.described(entry.experiment, entry.measure, self._runtime.describe())
        cell = replace(entry, description=asked)
        return self._key(cell), cell

    def _key(self, cell: Cell) -> str:
        store, key = self._store, description.key(cell.description)
        while store.holds(key):
            if self._is_still_right(key, cell):
                return key
            key = digest([key, "again"])  # the old file stays, for the day that its inputs return
        for other in self._by_meaning.get(description.meaning(cell.description), ()):
            enough = store.holds(other) and description.measures_enough(
                store.about(other), cell.description
            )
            if enough and self._is_still_right(other, cell):
                return other
        return self._of_format_1(cell) or key

    def _is_still_right(self, key: str, cell: Cell) -> bool:
        with self._store.opened(key) as run:
            if corrections.touching(run, cell.experiment):
                return False
            return unchanged(run.about["reads"]) if "reads" in run.about else _reads_nothing(cell)

    @cached_property
    def _by_meaning(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for key, about in self._store.abouts():
            found[description.meaning(about)].append(key)
        return found

    def _of_format_1(self, cell: Cell) -> str | None:
        """The key of its run or checkpoint in that format, if that means the same today."""
        store, e = self._store, cell.experiment
        if not self._has_files:
            return None
        about = {**cell.description, "experiment": format_1.description_of(e)}
        run = StoredRun(format_1.upgraded(about, {}), {})
        if description.meaning(run.about) != description.meaning(cell.description):
            return None
        touching = corrections.touching(run, e)
        key = format_1.key(
            about, [correction.in_key for correction in touching if correction.in_key]
        )
        if store.holds(key):
            return key if self._is_still_right(key, cell) else None
        is_right = all(correction.in_key for correction in touching)
        return key if store.has_checkpoint(key) and is_right and _reads_nothing(cell) else None

    @cached_property
    def _has_files(self) -> bool:
        return any(self._store.folder.glob("runs/*"))


def _reads_nothing(cell: Cell) -> bool:
    """Format 1 kept no record of the files that a user's code read."""
    (named := Reads()).note_named((code := cell.users_code()).texts)
    return not (code.may_read_files or named.saw_a_file)
