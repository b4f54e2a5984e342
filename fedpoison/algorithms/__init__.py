"""Ways of training: what sources send, and what the server makes of it."""

from fedpoison.algorithms.base import Algorithm, FedAvg, FedSGD
from fedpoison.algorithms.parts import Number, Vector
from fedpoison.algorithms.replies import Replies
from fedpoison.algorithms.sources import Sources
from fedpoison.settings import import_all

__all__ = ["Algorithm", "FedAvg", "FedSGD", "Number", "Replies", "Sources", "Vector"]

import_all(__name__)  # a new algorithm is one new file here
