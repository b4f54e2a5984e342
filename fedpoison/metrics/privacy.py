"""Whether a run has a privacy loss to report."""

from fedpoison.clients import Knowledge
from fedpoison.models import Network
from fedpoison.models.task import LearningTask
from fedpoison.run_setup import Setup
from fedpoison.training.send.privacy import mechanism


def no_epsilon(setup: Setup) -> str | None:
    """Why a run has no privacy to account for."""
    if mechanism(setup.method.send) is None:
        return (
            "`send` needs noise right after a clip, as in 'clip(radius=1)+noise(sigma=0.5)', since "
            "no noise hides a row of any length"
        )
    for attack in setup.threat.attacks if setup.population.attack_rounds else ():
        if Knowledge.HONEST_DATA in attack.knows:
            return f"attack {attack.title!r} reads the honest sources' data with no noise"
    for name, part in setup.method.parts.items():
        if not part.through_send:
            return f"the sources report their {name} with no noise"
    if setup.task.normalize:
        return "`normalize` takes its mean and deviation from the data with no noise"
    return _leak_by_buffers(setup.task)


def _leak_by_buffers(task: LearningTask) -> str | None:
    if not isinstance(task.model, Network) or (policy := task.options.buffers) == "frozen":
        return None
    if task.model.has_batch_norm(task.data):
        return "BatchNorm takes its statistics from the data with no noise: set buffers = 'frozen'"
    moving = task.model.moving_buffers(task.data)
    sent = tuple(name for name in moving.every if name not in moving.of_weights)
    if names := sent if policy == "sent" else moving.statistics:
        return f"the buffer {names[0]!r} comes from the data with no noise: set buffers = 'frozen'"
    return None
