"""A run's plug-ins, kept from what ran before and from the caller's random numbers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from fedpoison.clients.attacks.flower_client import FlowerClient
from fedpoison.experiment import Experiment
from fedpoison.settings import chain_of
from fedpoison.settings.component import users_parts
from fedpoison.settings.holdings import Holdings


class UsersCode:
    """What the user's code holds, by who runs it. Each is seeded by itself, on either engine."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment

    @cached_property
    def server(self) -> Holdings:
        e = self._experiment
        return Holdings(*users_parts(e.rule, e.optimizer, e.constraint))

    @cached_property
    def attackers(self) -> Holdings:
        """With the rule, which they may probe."""
        e = self._experiment
        return Holdings(*users_parts(e.attack, e.poison_data, e.rule))

    @cached_property
    def data(self) -> Holdings:
        e = self._experiment
        return Holdings(*users_parts(e.data, e.partition))

    @cached_property
    def send(self) -> Holdings:
        return Holdings(*users_parts(self._experiment.send))

    @property
    def parts(self) -> list[Any]:
        """The settings that hold any."""
        e = self._experiment
        functions = filter(None, [e.loss, *(e.metrics or {}).values()])
        return [*users_parts(*(value for _, value in e)), *functions]

    @cached_property
    def everything(self) -> Holdings:
        return Holdings(*self.parts)

    @contextmanager
    def isolated(self) -> Iterator[Callable[[], bool]]:
        """As `Holdings.own_globals`. A Flower client's node would be a process of its own."""
        links = chain_of(self._experiment.attack) if self._experiment.attack else []
        nodes = Holdings(*(link for link in links if isinstance(link, FlowerClient)))
        with self.everything.own_globals() as changed, nodes.own_globals(of_any_module=True) as too:
            yield lambda: changed() or too()
