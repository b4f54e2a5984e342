"""How models step, on a server and at a source, and what a source does before it sends."""

from fedpoison.training.send import Payload, Send

__all__ = ["Payload", "Send"]
