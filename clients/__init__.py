"""Honest and Byzantine clients, and the attacks that the latter carry."""

from fedpoison.clients.attack import Attack, TargetedAttack
from fedpoison.clients.attacks.antimodel import Antimodel
from fedpoison.clients.attacks.gradient_ascent import GradientAscent
from fedpoison.clients.attacks.label_flip import LabelFlip
from fedpoison.clients.attacks.single_poison import SinglePoison
from fedpoison.clients.attacks.stationary import Stationary
from fedpoison.clients.attacks.takeover import Takeover
from fedpoison.clients.view import Knowledge, View

__all__ = [
    "Antimodel",
    "Attack",
    "GradientAscent",
    "Knowledge",
    "LabelFlip",
    "SinglePoison",
    "Stationary",
    "Takeover",
    "TargetedAttack",
    "View",
]
