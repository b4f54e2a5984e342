"""Rules that aggregate a round's gradients into one."""

from fedpoison.strategies import stock  # noqa: F401 (its rules are used by name)
from fedpoison.strategies.alignins import AlignIns
from fedpoison.strategies.arc import ARC
from fedpoison.strategies.bucketing import Bucketing
from fedpoison.strategies.bulyan import Bulyan
from fedpoison.strategies.caf import CAF
from fedpoison.strategies.centered_clipping import CenteredClipping
from fedpoison.strategies.clipmean import ClipMean
from fedpoison.strategies.context import Context, Needs
from fedpoison.strategies.cwmed import CwMed
from fedpoison.strategies.cwtm import CwTM
from fedpoison.strategies.deepsight import DeepSight
from fedpoison.strategies.dnc import DnC
from fedpoison.strategies.flame import FLAME
from fedpoison.strategies.fldetector import FLDetector
from fedpoison.strategies.fltrust import FLTrust
from fedpoison.strategies.foolsgold import FoolsGold
from fedpoison.strategies.forcing import Floor, Forced
from fedpoison.strategies.geomed import GeoMed
from fedpoison.strategies.krum import Krum, MultiKrum
from fedpoison.strategies.lasa import LASA
from fedpoison.strategies.mda import MDA
from fedpoison.strategies.meamed import MeaMed
from fedpoison.strategies.mean import Mean
from fedpoison.strategies.multi_metrics import MultiMetrics
from fedpoison.strategies.nnm import NNM
from fedpoison.strategies.prerule import PreRule
from fedpoison.strategies.rlr import RobustLearningRate
from fedpoison.strategies.rule import Aggregate, Claims, Rule, TolerantRule
from fedpoison.strategies.signguard import SignGuard
from fedpoison.strategies.weak_dp import WeakDP
from fedpoison.strategies.zeno import Zeno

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
