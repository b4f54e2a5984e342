"""What honest sources do to a row before it leaves. A new step is one new file here."""

from fedpoison.settings import import_all
from fedpoison.training.send.base import Payload, Send, Sender

__all__ = ["Payload", "Send", "Sender"]

import_all(__name__)
