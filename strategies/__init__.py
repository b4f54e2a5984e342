"""Rules that aggregate a round's gradients into one."""

from fedpoison.strategies.clipmean import ClipMean
from fedpoison.strategies.cwmed import CwMed
from fedpoison.strategies.cwtm import CwTM
from fedpoison.strategies.geomed import GeoMed
from fedpoison.strategies.mean import Mean
from fedpoison.strategies.rule import Aggregate, Context, Rule

__all__ = ["Aggregate", "ClipMean", "Context", "CwMed", "CwTM", "GeoMed", "Mean", "Rule"]
