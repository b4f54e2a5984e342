"""Whether a run has a privacy loss to report."""

from typing import TYPE_CHECKING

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
    normalises = isinstance(e.model, Network) and e.model.has_batch_norm(e.data)
    if normalises and e.model_options.buffers != "frozen":
        return "BatchNorm takes its statistics from the data with no noise: set buffers = 'frozen'"
    return None
