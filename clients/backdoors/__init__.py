"""The three parts of a backdoor: what is poisoned, how the attackers train, and what they send."""

from fedpoison.clients.backdoors.columns import Columns
from fedpoison.clients.backdoors.edge_cases import EdgeCases
from fedpoison.clients.backdoors.phrase import Phrase
from fedpoison.clients.backdoors.poison import Aim, Poison, Relabel
from fedpoison.clients.backdoors.sending import Replacement, Sending
from fedpoison.clients.backdoors.training import PGD, Constrained, Masked, Training
from fedpoison.clients.backdoors.triggers import Parts, Patch, Pattern, Pixels
from fedpoison.clients.backdoors.tuned import Tuned

__all__ = [
    "PGD",
    "Aim",
    "Columns",
    "Constrained",
    "EdgeCases",
    "Masked",
    "Parts",
    "Patch",
    "Pattern",
    "Phrase",
    "Pixels",
    "Poison",
    "Relabel",
    "Replacement",
    "Sending",
    "Training",
    "Tuned",
]
