"""A run's plug-ins, kept from what ran before and from the caller's random numbers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from fedpoison.clients.attacks.flower_client import FlowerClient
from fedpoison.settings import chain_of
from fedpoison.settings.component import has_users_code
from fedpoison.settings.plugins.holdings import Holdings
from fedpoison.support.streams import holding

if TYPE_CHECKING:
    from fedpoison.experiment import Experiment


def users_parts(e: "Experiment") -> list[Any]:
    """The settings that hold any of the user's code."""
    functions = filter(None, [e.loss, *(e.metrics or {}).values()])
    return [*(value for _, value in e if has_users_code(value)), *functions]


@contextmanager
def isolated(e: "Experiment") -> Iterator[Callable[[], bool]]:
    """As `Holdings.own_globals`. A Flower client's node would be a process of its own."""
    everything, links = Holdings(*users_parts(e)), chain_of(e.attack) if e.attack else []
    nodes = Holdings(*(link for link in links if isinstance(link, FlowerClient)))
    with (
        holding(everything.generators),
        everything.own_globals() as has_changed,
        nodes.own_globals(of_any_module=True) as a_node_has_changed,
    ):
        yield lambda: has_changed() or a_node_has_changed()
