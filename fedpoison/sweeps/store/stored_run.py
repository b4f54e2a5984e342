"""What can be told of a stored run without any of the user's code."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from fedpoison.population.attack_rounds import AttackRounds
from fedpoison.population.plan import Population
from fedpoison.sweeps.store import run_file

Link = dict[str, Any]
"""A component, as it is described."""


def links(first: Link | None, wraps: str = "then") -> list[Link]:
    """A described chain's, from the first."""
    inner = first.get(wraps) if first else None
    return [first, *(links(inner, wraps) if isinstance(inner, dict) else ())] if first else []


def label(link: Link) -> str | None:
    """A built-in's own name, without the rest of its chain. None for a user's."""
    return None if "code" in link else link["name"].partition("+")[0]


@dataclass(frozen=True)
class StoredRun:
    """An unfinished run has no `arrays`."""

    about: dict[str, Any]
    arrays: run_file.Arrays

    def __getitem__(self, key: str) -> Any:
        return self.about["experiment"][key]

    @property
    def rules(self) -> list[Link]:
        return links(self["strategy"])

    @property
    def attacks(self) -> list[Link]:
        """The links of its attack, if it has attackers."""
        return links(self["attack"], "attack") if self["poisons"] else []

    @cached_property
    def history(self) -> pd.DataFrame:
        if "history" not in self.arrays:
            return pd.DataFrame(index=range(self["rounds"] + 1))
        return run_file.history_of(self.arrays, self.about)

    @property
    def stopped_early(self) -> bool:
        return self.about.get("status") == "converged" and len(self.history) <= self["rounds"]

    @property
    def draws_attackers(self) -> bool:
        return bool(self["sampled"] and any(map(self.__getitem__, _DRAWING)))

    @cached_property
    def population(self) -> Population:
        """Good for who attacks when, and among `sources` for the honest too."""
        behave = [label(link) for link in self.attacks] in ([], ["benign"])
        rounds = AttackRounds(**self["attack_rounds"] or {}).of(self["rounds"])
        return Population(
            seed=self["seed"],
            sources=self["sources"],
            honest_data=self["batch"] or self.honest_data or 0,
            poisons=self["poisons"],
            sampled=self["sampled"],
            sample_attackers=self["sample_attackers"],
            compromised=bool(self["compromised"]),
            named=self["compromised"] if isinstance(self["compromised"], list) else (),
            attack_rounds=() if behave else rounds,
            placed=self["placed"],
            availability=self["availability"],
        )

    @property
    def honest_data(self) -> int | None:
        """None if the file does not tell."""
        if self.sources is not None:
            return int(self.sources["size"].sum())
        count = self.about.get("data", {}).get("count") or self["data"].get("size")
        return count and count - (0 if self.is_synthetic else self["validation"])

    @property
    def is_synthetic(self) -> bool:
        return "dim" in self["data"] and "code" not in self["data"]

    @cached_property
    def sources(self) -> pd.DataFrame | None:
        return run_file.sources_of(self.arrays, self.about)

    @property
    def attackers_sizes(self) -> list[float]:
        """How many data each attacker holds. NaN where the file does not tell."""
        if not self["sources"]:
            return [1] * self["poisons"]
        if self["compromised"] and self.sources is not None:
            return self.sources["size"].iloc[self.population.attackers].tolist()
        usual = self.honest_data and not self["compromised"] and self.honest_data // self["sources"]
        return [self["poison_data"]["size"] or usual or math.nan] * self["poisons"]

    @property
    def has_equal_sizes(self) -> bool:
        """Whether all its participants are known to hold equally many data."""
        if not self["sources"]:
            return True
        if self.sources is not None:
            return len({*self.sources["size"], *self.attackers_sizes}) == 1
        even = self["partition"] == {"name": "iid", "sizes": None, "spread": 1.0}
        each = (self.honest_data or math.nan) / self["sources"]
        return even and each.is_integer() and {each} >= set(self.attackers_sizes)


_DRAWING = ("sample_attackers", "compromised", "placed")
