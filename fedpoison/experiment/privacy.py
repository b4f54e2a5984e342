"""Whether a run has a privacy loss to report."""

from typing import TYPE_CHECKING

from fedpoison.clients import Knowledge
from fedpoison.models import Network
from fedpoison.training.send.privacy import mechanism

if TYPE_CHECKING:
    from fedpoison.experiment import Experiment


def no_epsilon(e: "Experiment") -> str | None:
    """Why a run has no privacy to account for."""
    if mechanism(e.send) is None:
        return (
            "`send` needs noise right after a clip, as in 'clip(radius=1)+noise(sigma=0.5)', since "
            "no noise hides a row of any length"
        )
    if e.attack and e.attacked_rounds and Knowledge.HONEST_DATA in e.attack.knows:
        return f"attack {e.attack.title!r} reads the honest sources' data with no noise"
    return _leak_by_buffers(e)


def _leak_by_buffers(e: "Experiment") -> str | None:
    if not isinstance(e.model, Network) or (policy := e.model_options.buffers) == "frozen":
        return None
    if e.model.has_batch_norm(e.data):
        return "BatchNorm takes its statistics from the data with no noise: set buffers = 'frozen'"
    moving = e.model.moving_buffers(e.data)
    sent = tuple(name for name in moving.every if name not in moving.of_weights)
    if names := sent if policy == "sent" else moving.statistics:
        return f"the buffer {names[0]!r} comes from the data with no noise: set buffers = 'frozen'"
    return None
