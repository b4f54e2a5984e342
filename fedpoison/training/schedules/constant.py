from fedpoison.training.schedules.base import Progress, Schedule


class Constant(Schedule):
    """The same rate in every round."""

    name = "constant"

    def rate(self, progress: Progress) -> float:
        return progress.first_rate
