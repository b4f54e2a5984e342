"""Checks of the machine, made before any training."""

from dataclasses import dataclass
from importlib.util import find_spec

import psutil
import torch

from fedpoison.clients import Knowledge
from fedpoison.errors import ConfigError, unknown
from fedpoison.experiment import Experiment
from fedpoison.models import Network
from fedpoison.settings.component import chain_of, has_users_code

_VECTORS = 16  # the optimizer's state, and a rule's float64 working vectors
_BYTES_PER_ROW = 64  # norms, distances and weights in float64, and a kernel's buffer
_BYTES_PER_ROUND = 500
_BYTES_PER_RECORD = 150  # of a trace, with the copies that make it a table


@dataclass(frozen=True)
class Cluster:
    """A Ray cluster that is running already, and the share of a GPU that each run takes on it."""

    address: str
    gpus: float = 0.0


def require_ray(feature: str) -> None:
    """Raise a ConfigError if Ray is not installed."""
    if find_spec("ray") is None:
        raise ConfigError(
            f"{feature} needs Ray, which is not installed: it has no build for some systems. "
            "The local engine gives the same results without it"
        )


def resolve_device(name: str | torch.device | None) -> torch.device:
    """By default CUDA, where there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(name).lower().partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdecimal()):
        raise unknown("device", str(name), ("cpu", "cuda", "cuda:0"))
    if kind == "cuda" and int(index or 0) >= (found := torch.cuda.device_count()):
        raise ConfigError(f"device {str(name)!r} is not there: PyTorch finds {found or 'no'} GPU")
    return torch.device(str(name).lower())


def memory_needed(experiment: Experiment, engine: str = "local") -> int:
    """An estimate, in bytes."""
    data, model = experiment.data, experiment.model
    dim = model.parameter_count(data)
    per_datum_rows = 0 if experiment.sources else experiment.honest_rows
    if per_datum_rows and _sees_all(experiment):
        per_datum_rows = experiment.honest_data
    numbers = model.stored_numbers(data, experiment.torch_dtype, per_datum_rows)
    numbers += (_VECTORS + _source_rows(experiment)) * dim
    seen = min(experiment.participants, experiment.rows * experiment.rounds)
    numbers += sum(link._remembered(seen, dim) for link in chain_of(experiment.strategy))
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
    """A user's rule or attack may call `dense`."""
    sees_them = e.attack and Knowledge.HONEST_GRADIENTS in e.attack.knows
    foreign = has_users_code(e.strategy, e.attack if sees_them else None)
    return foreign or any(link._writes_rows_out for link in chain_of(e.strategy))


def _sees_all(e: Experiment) -> bool:
    """Whether the attackers are shown every honest participant's row at once."""
    if not (e.attack and e.poisons):
        return False
    at_the_target = e.poison_data.fixed and e.target is not None
    return Knowledge.HONEST_DATA in e.attack.knows or at_the_target


def _source_rows(e: Experiment) -> int:
    """A round holds three rows for each source in it, and a memory one for each that has been."""
    if not e.sources:
        return 0
    present = e.sources if _sees_all(e) else e.honest_rows
    seen = min(e.sources, e.honest_rows * e.rounds)
    links = chain_of(e.send) if e.send else []
    kept = sum(getattr(link, "error_feedback", False) for link in links)
    return (3 + bool(links)) * present + seen * (kept + bool(e.momentum and e.sampled))


def memory_free(device: torch.device) -> int:
    """In bytes, on the host and on the device alike."""
    free = psutil.virtual_memory().available
    if device.type != "cuda":
        return free
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return min(free, torch.cuda.mem_get_info(device)[0] + cached)


def check_memory(experiment: Experiment, device: torch.device, engine: str = "local") -> None:
    """Raise a ConfigError if the run would not fit."""
    needed, free = memory_needed(experiment, engine), memory_free(device)
    if needed > free:
        raise ConfigError(
            f"this run needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB are "
            "free. Use fewer data, a smaller model, a batch or `sampled`."
        )
