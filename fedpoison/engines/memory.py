"""Estimates of the memory that a run needs, on the host and on a GPU."""

import math
from typing import NamedTuple

import torch

from fedpoison.clients import Knowledge
from fedpoison.data import Arrays
from fedpoison.data.synthetic.base import Synthetic
from fedpoison.errors import ConfigError
from fedpoison.gradients.order import SORT_ENTRIES
from fedpoison.metrics.subject import DRAWN_TEST
from fedpoison.models import LinearModel, Network
from fedpoison.models.backward.chooser import CHUNK, MOST
from fedpoison.models.task import LearningTask
from fedpoison.run_setup import Setup
from fedpoison.settings.component import chain_of, has_users_code
from fedpoison.strategies import PreRule
from fedpoison.support.backends import CPU, Backend, backend

_VECTORS = 16  # the optimizer's state, and a rule's float64 working vectors
_BYTES_PER_ROW = 64  # norms, distances and weights in float64, and a kernel's buffer
_BYTES_PER_ROUND = 500
_BYTES_PER_RECORD = 150  # of a trace, with the copies that make it a table
_USUAL_TEST = 10_000  # data, where a set does not tell
_MARGIN = 1.3  # on a GPU, over the sum of the tensors that are counted
_WIDE = 8  # bytes of a float64, or of an index


class Need(NamedTuple):
    """In bytes, in one place."""

    needed: int
    free: int
    place: str

    @property
    def share(self) -> float:
        """Of the free memory."""
        return self.needed / max(1, self.free)


def tightest(setup: Setup, device: torch.device, engine: str = "local") -> Need:
    """Of the host and any GPU, the one whose memory the run would fill the most."""
    if (card := backend(device)) is CPU:
        return Need(on_host(setup, engine), CPU.free_memory(), "memory")
    # The host loads the data and puts them in order. Flower's messages pass through it too.
    loaded = 2 * setup.task.data.memory if engine == "local" else on_host(setup, engine)
    needs = [
        Need(loaded, CPU.free_memory(), "memory"),
        Need(on_device(setup, device, engine), card.free_memory(), "the GPU's memory"),
    ]
    return max(needs, key=lambda need: need.share)


def check_memory(setup: Setup, device: torch.device, engine: str = "local") -> None:
    """Raise a ConfigError if the run would not fit."""
    needed, free, place = tightest(setup, device, engine)
    if needed > free:
        raise ConfigError(
            f"this run needs about {needed / 1e9:,.1f} GB of {place}, and {free / 1e9:,.1f} GB are "
            "free. Use fewer data, a smaller model, a batch or `sampled`."
        )


def on_device(setup: Setup, device: torch.device, engine: str = "local") -> int:
    """The bytes that a run takes on a GPU: what lasts, and the larger of a round's two halves."""
    data, model, by_source = setup.task.data, setup.task.model, setup.population.sources
    size, dim, card = setup.task.dtype.itemsize, setup.task.dim, backend(device)
    width = model.feature_count(data) if isinstance(model, LinearModel) else data.width
    stored = _data_on_device(setup) * width * (_WIDE if model.takes_integers(data) else size)
    vectors = 6 * dim * (size + _WIDE)  # the model's copies, and a rule's working vectors
    if vectors > card.free_memory():  # a network so large is not built to be measured
        return stored + vectors
    rows = _rows_at_once(setup)
    if by_source:
        row_numbers, converted = _source_rows(setup, copies=1) * dim, rows * dim
    elif isinstance(model, Network):
        converted = rows * (dim if engine != "local" else model.footprint(data).row)
        row_numbers = converted
    else:
        row_numbers = 16 * rows * data.outputs  # residuals, since the features are the data
        converted = max(rows, data.in_memory // 2) * width  # batches copy the data once
    lasting = (
        stored
        + vectors
        + (row_numbers + _remembered_by_rule(setup) + _personal_models(setup, copies=1)) * size
    )
    # Rows are there twice: beside the last round's as they are made, and then with NaN as zero.
    again = converted * size if by_source or isinstance(model, Network) else 0
    training = _training(setup, card) + (again if by_source else 0)
    aggregating = _aggregating(setup, rows + setup.population.poisons, converted, card) + again
    return round(_MARGIN * (lasting + max(training, aggregating)))


def _data_on_device(setup: Setup) -> int:
    data = setup.task.data
    if data.in_memory < data.count:
        return 3 * setup.data_at_once
    return data.count + _test_count(setup.task) + _drawn_apart(setup) + 3 * _attackers_data(setup)


def _drawn_apart(setup: Setup) -> int:
    return setup.method.rule.server_data + setup.task.validation


def _attackers_data(setup: Setup) -> int:
    used = setup.threat.trains or setup.threat.level == "data"
    return setup.population.poisons * setup.population.data_per_attacker if used else 0


def _test_count(task: LearningTask) -> int:
    if isinstance(data := task.data, Arrays):
        return len(data.labels) - data.count if data.test_labels is None else len(data.test_labels)
    if isinstance(data, Synthetic):  # a linear model's error has a formula
        return DRAWN_TEST if isinstance(task.model, Network) else 0
    return _USUAL_TEST


def _training(setup: Setup, card: Backend) -> int:
    """The bytes of a pass through the model, and of the models that train side by side."""
    task, local, rows = setup.task, setup.method.local, setup.population.honest_rows
    size, stacked = task.dtype.itemsize, 0
    if local or setup.method.local_steps > 1:  # with their gradients and their optimizers' state
        stacked = 4 * size * max(task.dim, min(rows * task.dim, card.stacked_numbers))
    if not isinstance(task.model, Network):
        return stacked
    footprint, each = task.model.footprint(task.data), setup.data_at_once // (1 if local else rows)
    numbers, together = footprint.activations, min(MOST, each * rows)
    if not setup.population.sources:
        numbers = max(numbers, footprint.row)
    elif footprint.together:
        numbers = footprint.together
    else:
        together = each
    tested = min(CHUNK // 4, _test_count(task)) // 2  # a test keeps nothing for a backward pass
    limited = min(max(together, tested) * numbers * size, card.pass_bytes() or 0)
    # BatchNorm needs a whole batch at once, and is calibrated on a large one.
    calibrated = min(CHUNK // 2, setup.population.honest_data) // 2
    whole = max(each, calibrated) if task.model.has_batch_norm(task.data) else 1
    return stacked + max(limited, whole * numbers * size)


def _aggregating(setup: Setup, rows: int, converted: int, card: Backend) -> int:
    """The bytes that a rule works in, beside rows of which `converted` numbers go to float64."""
    task, dim, by_source = setup.task, setup.task.dim, setup.population.sources is not None
    size, copied = task.dtype.itemsize, 2 * rows if _foreign_code_sees_rows(setup) else 0
    work = min(converted, card.chunk_entries) * _WIDE * (2 if size == _WIDE else 1)
    if factored := isinstance(task.model, Network) and not by_source:
        work = converted * _WIDE * 3 // 2  # whole, and a product as large as one factor
    grams = len(task.shapes) if factored else 0  # which each layer keeps
    cheap = factored and converted < 32 * dim  # as GeoMed judges it
    for link in chain_of(setup.method.rule):
        if matrices := link._pair_matrices(rows, products_are_cheap=cheap):
            work = max(work, (matrices + grams) * rows**2 * _WIDE + (work if factored else 0))
        if link._sorts:  # the values, twice, and sorted with their places
            work = max(work, min(rows * dim, SORT_ENTRIES) * (3 * size + _WIDE))
        if isinstance(link, PreRule):
            rows = link.rows_after(rows)
            copied += rows if by_source or link._writes_rows_out else 0
        elif link._writes_rows_out:
            copied += 2 * rows
        elif by_source and matrices:  # a rule that ranks rows copies those that it selects
            copied += rows
    return work + copied * dim * size


def on_host(setup: Setup, engine: str = "local") -> int:
    """The bytes that a run on the CPU needs."""
    task, population, data, dim = setup.task, setup.population, setup.task.data, setup.task.dim
    per_datum_rows = 0 if population.sources else _rows_at_once(setup)
    numbers = task.model.stored_numbers(data, task.dtype, per_datum_rows)
    numbers += (_VECTORS + _source_rows(setup)) * dim + _remembered_by_rule(setup)
    numbers += _personal_models(setup, copies=2 if engine == "local" else 4)  # one is the result's
    if isinstance(task.model, Network) and (engine != "local" or _writes_rows_out(setup)):
        numbers += 2 * per_datum_rows * dim
    inputs = _drawn_apart(setup)
    if is_lazy := data.in_memory < data.count:
        inputs += 3 * setup.data_at_once
    if population.sources or not population.full_batch:
        inputs += data.in_memory  # put in another order
    inputs += 2 * data.in_memory * task.normalize + 4 * setup.data_at_once * bool(
        setup.method.augment
    )
    if theirs := _attackers_data(setup):
        inputs += 3 * (data.in_memory if is_lazy else theirs)
    traced = _BYTES_PER_RECORD * population.rows if setup.monitoring.trace else 0
    return (
        data.memory
        + (numbers + inputs * data.width) * task.dtype.itemsize
        + _BYTES_PER_ROW * (population.honest_rows + population.poisons)
        + (_BYTES_PER_ROUND + traced) * setup.method.rounds
    )


def _writes_rows_out(setup: Setup) -> bool:
    links = chain_of(setup.method.rule)
    return _foreign_code_sees_rows(setup) or any(link._writes_rows_out for link in links)


def _foreign_code_sees_rows(setup: Setup) -> bool:
    """A user's rule, algorithm or attack may write them out."""
    shown = [a for a in setup.threat.attacks if Knowledge.HONEST_GRADIENTS in a.knows]
    return has_users_code(setup.method.rule, setup.method.algorithm, *shown)


def _rows_at_once(setup: Setup) -> int:
    """Attackers may be shown every honest participant's."""
    threat = setup.threat
    aimed = any(group.places and group.target is not None for group in threat.groups)
    sees_all = Knowledge.HONEST_DATA in threat.knows or (aimed and threat.poison_data.fixed)
    return setup.population.size if sees_all else setup.population.honest_rows


def _remembered_by_rule(setup: Setup) -> int:
    method, population = setup.method, setup.population
    seen = min(population.total, population.rows * method.rounds)
    each = sum(link._remembered(seen, setup.task.dim) for link in chain_of(method.rule))
    return each * (1 + len(method.sent_parts))


def _personal_models(setup: Setup, copies: int) -> int:
    """The numbers that sources keep once they have taken part, and that a round works in."""
    if not setup.has_personal_models:
        return 0
    task, population = setup.task, setup.population
    layout = task.model.layout(task.data)
    own = sum(math.prod(layout.shapes[name]) for name in task.kept or layout.of_a_row)
    seen = min(population.total, population.rows * setup.method.rounds)
    return copies * seen * own + 4 * population.rows * task.model.parameter_count(task.data)


def _source_rows(setup: Setup, copies: int = 3) -> int:
    """A round holds some copies of each source's row, and a memory one for each that has been.

    A source is taken to remember each vector that it sends beside its row, and to work in four.
    """
    method, population = setup.method, setup.population
    if not population.sources:
        return 0
    seen = min(population.sources, population.honest_rows * method.rounds)
    links, vectors = chain_of(method.send) if method.send else [], len(method.sent_parts)
    kept = sum(getattr(link, "error_feedback", False) for link in links) + vectors
    kept += 1 if method.momentum and population.sampled else 0
    return (copies + 4 * vectors + (1 if links else 0)) * _rows_at_once(setup) + seen * kept
