"""Estimates of the memory that a run needs, on the host and on a GPU."""

from typing import NamedTuple

import torch

from fedpoison.clients import Knowledge
from fedpoison.data import Arrays
from fedpoison.data.synthetic.base import Synthetic
from fedpoison.errors import ConfigError
from fedpoison.experiment import Experiment
from fedpoison.gradients.order import SORT_ENTRIES
from fedpoison.metrics.subject import DRAWN_TEST
from fedpoison.models import LinearModel, Network
from fedpoison.models.backward.chooser import CHUNK, MOST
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


def tightest(experiment: Experiment, device: torch.device, engine: str = "local") -> Need:
    """Of the host and any GPU, the one whose memory the run would fill the most."""
    if (card := backend(device)) is CPU:
        return Need(on_host(experiment, engine), CPU.free_memory(), "memory")
    # The host loads the data and puts them in order. Flower's messages pass through it too.
    loaded = 2 * experiment.data.memory if engine == "local" else on_host(experiment, engine)
    needs = [
        Need(loaded, CPU.free_memory(), "memory"),
        Need(on_device(experiment, device, engine), card.free_memory(), "the GPU's memory"),
    ]
    return max(needs, key=lambda need: need.share)


def check_memory(experiment: Experiment, device: torch.device, engine: str = "local") -> None:
    """Raise a ConfigError if the run would not fit."""
    needed, free, place = tightest(experiment, device, engine)
    if needed > free:
        raise ConfigError(
            f"this run needs about {needed / 1e9:,.1f} GB of {place}, and {free / 1e9:,.1f} GB are "
            "free. Use fewer data, a smaller model, a batch or `sampled`."
        )


def on_device(e: Experiment, device: torch.device, engine: str = "local") -> int:
    """The bytes that a run takes on a GPU: what lasts, and the larger of a round's two halves."""
    size, dim, card = e.torch_dtype.itemsize, e.model.parameter_count(e.data), backend(device)
    width = e.model.feature_count(e.data) if isinstance(e.model, LinearModel) else e.data.width
    stored = _data_on_device(e) * width * (_WIDE if e.model.takes_integers(e.data) else size)
    vectors = 6 * dim * (size + _WIDE)  # the model's copies, and a rule's working vectors
    if vectors > card.free_memory():  # a network so large is not built to be measured
        return stored + vectors
    rows = _rows_at_once(e)
    if e.sources:
        row_numbers, converted = _source_rows(e, copies=1) * dim, rows * dim
    elif isinstance(e.model, Network):
        converted = rows * (dim if engine != "local" else e.model.footprint(e.data).row)
        row_numbers = converted
    else:
        row_numbers = 16 * rows * e.data.outputs  # residuals, since the features are the data
        converted = max(rows, e.data.in_memory // 2) * width  # batches copy the data once
    lasting = stored + vectors + (row_numbers + _remembered_by_rule(e, dim)) * size
    # Rows are there twice: beside the last round's as they are made, and then with NaN as zero.
    again = converted * size if e.sources or isinstance(e.model, Network) else 0
    training = _training(e, dim, card) + (again if e.sources else 0)
    aggregating = _aggregating(e, rows + e.poisons, dim, converted, card) + again
    return round(_MARGIN * (lasting + max(training, aggregating)))


def _data_on_device(e: Experiment) -> int:
    data = e.data
    if data.in_memory < data.count:
        return 3 * e.data_at_once
    theirs = e.poisons * e.data_per_attacker * (e.attackers_train or e.level == "data")
    return data.count + _test_count(e) + e.rule.server_data + e.validation + 3 * theirs


def _test_count(e: Experiment) -> int:
    if isinstance(data := e.data, Arrays):
        return len(data.labels) - data.count if data.test_labels is None else len(data.test_labels)
    if isinstance(data, Synthetic):  # a linear model's error has a formula
        return DRAWN_TEST if isinstance(e.model, Network) else 0
    return _USUAL_TEST


def _training(e: Experiment, dim: int, card: Backend) -> int:
    """The bytes of a pass through the model, and of the models that train side by side."""
    size, stacked = e.torch_dtype.itemsize, 0
    if e.local or e.local_steps > 1:  # with their gradients, and their optimizers' state
        stacked = 4 * size * max(dim, min(e.honest_rows * dim, card.stacked_numbers))
    if not isinstance(e.model, Network):
        return stacked
    footprint, each = e.model.footprint(e.data), e.data_at_once // (1 if e.local else e.honest_rows)
    numbers, together = footprint.activations, min(MOST, each * e.honest_rows)
    if not e.sources:
        numbers = max(numbers, footprint.row)
    elif footprint.together:
        numbers = footprint.together
    else:
        together = each
    tested = min(CHUNK // 4, _test_count(e)) // 2  # a test keeps nothing for a backward pass
    limited = min(max(together, tested) * numbers * size, card.pass_bytes() or 0)
    # BatchNorm needs a whole batch at once, and is calibrated on a large one.
    whole = max(each, min(CHUNK // 2, e.honest_data) // 2) if e.model.has_batch_norm(e.data) else 1
    return stacked + max(limited, whole * numbers * size)


def _aggregating(e: Experiment, rows: int, dim: int, converted: int, card: Backend) -> int:
    """The bytes that a rule works in, beside rows of which `converted` numbers go to float64."""
    size, copied = e.torch_dtype.itemsize, 2 * rows * _foreign_code_sees_rows(e)
    work = min(converted, card.chunk_entries) * _WIDE * (1 + (size == _WIDE))
    if factored := isinstance(e.model, Network) and not e.sources:
        work = converted * _WIDE * 3 // 2  # whole, and a product as large as one factor
    grams = len(e.model.layout(e.data).of_a_row) if factored else 0  # which each layer keeps
    cheap = factored and converted < 32 * dim  # as GeoMed judges it
    for link in chain_of(e.strategy):
        if matrices := link._pair_matrices(rows, products_are_cheap=cheap):
            work = max(work, (matrices + grams) * rows**2 * _WIDE + factored * work)
        if link._sorts:  # the values, twice, and sorted with their places
            work = max(work, min(rows * dim, SORT_ENTRIES) * (3 * size + _WIDE))
        if isinstance(link, PreRule):
            rows = link.rows_after(rows)
            copied += rows * bool(e.sources or link._writes_rows_out)
        else:  # a rule that ranks rows copies those that it selects
            copied += rows * (2 if link._writes_rows_out else bool(e.sources and matrices))
    return work + copied * dim * size


def on_host(experiment: Experiment, engine: str = "local") -> int:
    """The bytes that a run on the CPU needs."""
    data, model = experiment.data, experiment.model
    dim = model.parameter_count(data)
    per_datum_rows = 0 if experiment.sources else _rows_at_once(experiment)
    numbers = model.stored_numbers(data, experiment.torch_dtype, per_datum_rows)
    numbers += (_VECTORS + _source_rows(experiment)) * dim
    numbers += _remembered_by_rule(experiment, dim)
    if isinstance(model, Network) and (engine != "local" or _writes_rows_out(experiment)):
        numbers += 2 * per_datum_rows * dim
    if data.in_memory < data.count:
        numbers += 3 * experiment.data_at_once * data.width
    drawn = experiment.rule.server_data + experiment.validation  # apart from the clients' data
    numbers += drawn * data.width
    if experiment.sources or not experiment.full_batch:
        numbers += data.in_memory * data.width  # put in another order
    if experiment.attackers_train or experiment.level == "data":
        theirs = experiment.poisons * experiment.data_per_attacker
        numbers += 3 * (theirs if data.in_memory == data.count else data.in_memory) * data.width
    return (
        data.memory
        + numbers * experiment.torch_dtype.itemsize
        + _BYTES_PER_ROW * (experiment.honest_rows + experiment.poisons)
        + (_BYTES_PER_ROUND + experiment.trace * _BYTES_PER_RECORD * experiment.rows)
        * experiment.rounds
    )


def _writes_rows_out(e: Experiment) -> bool:
    return _foreign_code_sees_rows(e) or any(own._writes_rows_out for own in chain_of(e.strategy))


def _foreign_code_sees_rows(e: Experiment) -> bool:
    """A user's rule or attack may call `dense`."""
    sees_them = e.attack and Knowledge.HONEST_GRADIENTS in e.attack.knows
    return has_users_code(e.strategy, e.attack if sees_them else None)


def _sees_all(e: Experiment) -> bool:
    """Whether the attackers are shown every honest participant's row at once."""
    if not (e.attack and e.poisons):
        return False
    at_the_target = e.poison_data.fixed and e.target is not None
    return Knowledge.HONEST_DATA in e.attack.knows or at_the_target


def _rows_at_once(e: Experiment) -> int:
    return (e.sources or e.honest_data) if _sees_all(e) else e.honest_rows


def _remembered_by_rule(e: Experiment, dim: int) -> int:
    seen = min(e.participants, e.rows * e.rounds)
    return sum(link._remembered(seen, dim) for link in chain_of(e.strategy))


def _source_rows(e: Experiment, copies: int = 3) -> int:
    """A round holds some copies of each source's row, and a memory one for each that has been."""
    if not e.sources:
        return 0
    seen = min(e.sources, e.honest_rows * e.rounds)
    links = chain_of(e.send) if e.send else []
    kept = sum(getattr(link, "error_feedback", False) for link in links)
    return (copies + bool(links)) * _rows_at_once(e) + seen * (
        kept + bool(e.momentum and e.sampled)
    )
