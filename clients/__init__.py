"""Honest and Byzantine clients, and the attacks that the latter carry."""

from fedpoison.clients.attack import Attack
from fedpoison.clients.attacks.antimodel import Antimodel
from fedpoison.clients.attacks.gradient_ascent import GradientAscent
from fedpoison.clients.view import Knowledge, View

__all__ = ["Antimodel", "Attack", "GradientAscent", "Knowledge", "View"]
