"""The attackers' data: how many, within which bounds, and how often they are chosen."""

from fedpoison.data.bounds import Bounds
from fedpoison.settings import PositiveCount


class PoisonData(Bounds):
    """`fixed` poisons are chosen once, and others again in each round.

    `size` is the number of data that each poisoned source holds.
    """

    fixed: bool = False
    size: PositiveCount | None = None

    @classmethod
    def label(cls) -> str:
        return "poison_data"

    @property
    def bounds_or_fixes(self) -> bool:
        return bool(self.box or self.ball or self.fixed)
