"""What is noted of a round. A recorder may know who attacks, which no rule or algorithm does."""

from fedpoison.rounds.recorders.base import Recorder

__all__ = ["Recorder"]
