"""Rules that aggregate a round's gradients into one."""

from fedpoison.strategies.context import Context, Needs
from fedpoison.strategies.forcing import Floor, Forced
from fedpoison.strategies.prerule import PreRule
from fedpoison.strategies.rule import Aggregate, Claims, Rule, TolerantRule
from fedpoison.strategies.rules import stock  # noqa: F401 (its rules are used by name)
from fedpoison.strategies.rules.alignins import AlignIns
from fedpoison.strategies.rules.arc import ARC
from fedpoison.strategies.rules.bucketing import Bucketing
from fedpoison.strategies.rules.bulyan import Bulyan
from fedpoison.strategies.rules.caf import CAF
from fedpoison.strategies.rules.centered_clipping import CenteredClipping
from fedpoison.strategies.rules.clipmean import ClipMean
from fedpoison.strategies.rules.cwmed import CwMed
from fedpoison.strategies.rules.cwtm import CwTM
from fedpoison.strategies.rules.deepsight import DeepSight
from fedpoison.strategies.rules.dnc import DnC
from fedpoison.strategies.rules.flame import FLAME
from fedpoison.strategies.rules.fldetector import FLDetector
from fedpoison.strategies.rules.fltrust import FLTrust
from fedpoison.strategies.rules.foolsgold import FoolsGold
from fedpoison.strategies.rules.geomed import GeoMed
from fedpoison.strategies.rules.krum import Krum, MultiKrum
from fedpoison.strategies.rules.lasa import LASA
from fedpoison.strategies.rules.mda import MDA
from fedpoison.strategies.rules.meamed import MeaMed
from fedpoison.strategies.rules.mean import Mean
from fedpoison.strategies.rules.multi_metrics import MultiMetrics
from fedpoison.strategies.rules.nnm import NNM
from fedpoison.strategies.rules.rlr import RobustLearningRate
from fedpoison.strategies.rules.signguard import SignGuard
from fedpoison.strategies.rules.weak_dp import WeakDP
from fedpoison.strategies.rules.zeno import Zeno

__all__ = [
    "ARC",
    "CAF",
    "FLAME",
    "LASA",
    "MDA",
    "NNM",
    "Aggregate",
    "AlignIns",
    "Bucketing",
    "Bulyan",
    "CenteredClipping",
    "Claims",
    "ClipMean",
    "Context",
    "CwMed",
    "CwTM",
    "DeepSight",
    "DnC",
    "FLDetector",
    "FLTrust",
    "Floor",
    "FoolsGold",
    "Forced",
    "GeoMed",
    "Krum",
    "MeaMed",
    "Mean",
    "MultiKrum",
    "MultiMetrics",
    "Needs",
    "PreRule",
    "RobustLearningRate",
    "Rule",
    "SignGuard",
    "TolerantRule",
    "WeakDP",
    "Zeno",
]
