"""Attacks, and the clients that speak for the honest participants and for the attackers."""

from fedpoison.clients.attack import Attack, TargetedAttack
from fedpoison.clients.attacks.alie import ALIE
from fedpoison.clients.attacks.antimodel import Antimodel
from fedpoison.clients.attacks.backdoor import Backdoor
from fedpoison.clients.attacks.benign import Benign
from fedpoison.clients.attacks.cancelling import GradientCancelling
from fedpoison.clients.attacks.fang import Fang
from fedpoison.clients.attacks.gaussian import Gaussian
from fedpoison.clients.attacks.gradient_ascent import GradientAscent
from fedpoison.clients.attacks.ipm import IPM
from fedpoison.clients.attacks.label_flip import LabelFlip
from fedpoison.clients.attacks.mimic import Mimic
from fedpoison.clients.attacks.min_distance import MinMax, MinSum
from fedpoison.clients.attacks.mixed import Mixed
from fedpoison.clients.attacks.mpaf import MPAF
from fedpoison.clients.attacks.non_finite import NonFinite
from fedpoison.clients.attacks.optimal import Optimal
from fedpoison.clients.attacks.persistent import Persistent
from fedpoison.clients.attacks.planned import Planned
from fedpoison.clients.attacks.poisonedfl import PoisonedFL
from fedpoison.clients.attacks.sign_flip import SignFlip
from fedpoison.clients.attacks.single_poison import SinglePoison
from fedpoison.clients.attacks.stationary import Stationary
from fedpoison.clients.attacks.tailored import AGRTailored
from fedpoison.clients.attacks.takeover import Takeover
from fedpoison.clients.tools.inversions import Inversion, Wanted
from fedpoison.clients.view import Knowledge, View
from fedpoison.settings import import_all

__all__ = [
    "ALIE",
    "IPM",
    "MPAF",
    "AGRTailored",
    "Antimodel",
    "Attack",
    "Backdoor",
    "Benign",
    "Fang",
    "Gaussian",
    "GradientAscent",
    "GradientCancelling",
    "Inversion",
    "Knowledge",
    "LabelFlip",
    "Mimic",
    "MinMax",
    "MinSum",
    "Mixed",
    "NonFinite",
    "Optimal",
    "Persistent",
    "Planned",
    "PoisonedFL",
    "SignFlip",
    "SinglePoison",
    "Stationary",
    "Takeover",
    "TargetedAttack",
    "View",
    "Wanted",
]

import_all(f"{__name__}.attacks")  # some go only by their names
