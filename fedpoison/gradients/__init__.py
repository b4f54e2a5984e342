"""The n × d matrix of a round's gradients, in forms that avoid writing it out."""

from fedpoison.gradients.base import Gradients
from fedpoison.gradients.forms.dense import Dense
from fedpoison.gradients.forms.outer import Outer
from fedpoison.gradients.forms.repeated import Repeated
from fedpoison.gradients.forms.stacked import Stacked

__all__ = ["Dense", "Gradients", "Outer", "Repeated", "Stacked"]
