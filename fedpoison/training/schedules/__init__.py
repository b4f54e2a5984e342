"""How a learning rate changes over the rounds. A new way is one new file here."""

from fedpoison.settings import import_all
from fedpoison.training.schedules.base import Progress, Schedule
from fedpoison.training.schedules.constant import Constant

__all__ = ["Constant", "Progress", "Schedule"]

import_all(__name__)
