"""The n × d matrix of a round's gradients, in forms that avoid writing it out."""

from fedpoison.gradients.base import Gradients
from fedpoison.gradients.dense import Dense
from fedpoison.gradients.outer import Outer
from fedpoison.gradients.repeated import Repeated
from fedpoison.gradients.stacked import Stacked

__all__ = ["Dense", "Gradients", "Outer", "Repeated", "Stacked"]
