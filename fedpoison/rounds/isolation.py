"""A run's plug-ins, kept from what ran before and from the caller's random numbers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fedpoison.clients.attacks.flower_client import FlowerClient
from fedpoison.run_setup import Setup
from fedpoison.settings import chain_of
from fedpoison.settings.plugins.holdings import Holdings
from fedpoison.support.streams import holding


@contextmanager
def isolated(setup: Setup) -> Iterator[Callable[[], bool]]:
    """As `Holdings.own_globals`. A Flower client's node would be a process of its own."""
    links = [link for group in setup.threat.groups for link in chain_of(group.attack)]
    everything = Holdings(*setup.users_code)
    nodes = Holdings(*(link for link in links if isinstance(link, FlowerClient)))
    with (
        holding(everything.generators),
        everything.own_globals() as has_changed,
        nodes.own_globals(of_any_module=True) as a_node_has_changed,
    ):
        yield lambda: has_changed() or a_node_has_changed()
