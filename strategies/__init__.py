"""Rules that aggregate a round's gradients into one."""

from fedpoison.strategies import stock  # noqa: F401 (its rules are used by name)
from fedpoison.strategies.arc import ARC
from fedpoison.strategies.bucketing import Bucketing
from fedpoison.strategies.bulyan import Bulyan
from fedpoison.strategies.caf import CAF
from fedpoison.strategies.centered_clipping import CenteredClipping
from fedpoison.strategies.clipmean import ClipMean
from fedpoison.strategies.context import Context, Needs
from fedpoison.strategies.cwmed import CwMed
from fedpoison.strategies.cwtm import CwTM
from fedpoison.strategies.dnc import DnC
from fedpoison.strategies.fltrust import FLTrust
from fedpoison.strategies.foolsgold import FoolsGold
from fedpoison.strategies.geomed import GeoMed
from fedpoison.strategies.krum import Krum, MultiKrum
from fedpoison.strategies.mda import MDA
from fedpoison.strategies.meamed import MeaMed
from fedpoison.strategies.mean import Mean
from fedpoison.strategies.nnm import NNM
from fedpoison.strategies.prerule import PreRule
from fedpoison.strategies.rlr import RobustLearningRate
from fedpoison.strategies.rule import Aggregate, Claims, Rule, TolerantRule

__all__ = [
    "ARC",
    "CAF",
    "MDA",
    "NNM",
    "Aggregate",
    "Bucketing",
    "Bulyan",
    "CenteredClipping",
    "Claims",
    "ClipMean",
    "Context",
    "CwMed",
    "CwTM",
    "DnC",
    "FLTrust",
    "FoolsGold",
    "GeoMed",
    "Krum",
    "MeaMed",
    "Mean",
    "MultiKrum",
    "Needs",
    "PreRule",
    "RobustLearningRate",
    "Rule",
    "TolerantRule",
]
