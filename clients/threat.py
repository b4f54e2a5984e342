"""Who attacks a run, and with what."""

from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_

from fedpoison.clients.attack import Attack, TargetedAttack
from fedpoison.clients.attacks.benign import Benign
from fedpoison.clients.tools.inversions import ClosedForm
from fedpoison.clients.tools.poison_data import PoisonData
from fedpoison.clients.view import Knowledge
from fedpoison.data.partitions import IID
from fedpoison.data.synthetic.base import Synthetic
from fedpoison.models.parameters import Parameters
from fedpoison.models.task import LearningTask
from fedpoison.population.plan import Population
from fedpoison.settings import is_same_each_round


def is_honest(attack: Attack | None, level: str, poison_data: PoisonData) -> bool:
    """Whether attackers with these settings do just what honest sources would."""
    return type(attack) is Benign and level == "gradient" and not poison_data.bounds_or_fixes


@dataclass(frozen=True)
class Group:
    """Attackers that collude: those at some places among all of them."""

    attack: Attack
    places: range
    target: Parameters | None


@dataclass(frozen=True, kw_only=True)
class Threat:
    """An attack `is_scheduled` if its rounds were given. In any others, they `ever_behave`."""

    attack: Attack | None
    level: str
    poison_data: PoisonData
    is_scheduled: bool
    ever_behave: bool
    task: LearningTask
    population: Population

    @cached_property
    def groups(self) -> list[Group]:
        """Even with no attackers, since an attack's metrics can still be taken."""
        data, model, groups = self.task.data, self.task.model, []
        for attack, places in self.attack.groups(self.population.poisons) if self.attack else ():
            target = attack.aim(data, model) if isinstance(attack, TargetedAttack) else None
            groups.append(Group(attack, places, target))
        return groups

    @property
    def attacks(self) -> list[Attack]:
        """Those that have attackers."""
        return [group.attack for group in self.groups if group.places]

    @property
    def knows(self) -> Knowledge:
        """What any attacker does."""
        return reduce(or_, (attack.knows for attack in self.attacks), Knowledge.NOTHING)

    @property
    def target(self) -> Parameters | None:
        """The model that the attackers want, if those who want one agree."""
        targets = [group.target for group in self.groups if group.target is not None]
        return targets[0] if targets and all(t == targets[0] for t in targets[1:]) else None

    @property
    def has_success(self) -> bool:
        return any(group.attack.has_success for group in self.groups)

    @property
    def trains(self) -> bool:
        """Whether attackers use their data: to attack, or in rounds in which they behave."""
        behave = self.ever_behave and self.population.poisons > 0
        return behave or any(attack.uses_data for attack in self.attacks)

    @property
    def keeps_poisons(self) -> bool:
        """Whether a result holds the attackers' data."""
        return any(self.level == "data" or attack.fixes_data for attack in self.attacks)

    @property
    def is_skewed(self) -> bool:
        """Whether attackers join with data that differ from the pool's, as a source's do."""
        if not (self.attacks and self.poison_data.skewed) or self.population.compromised:
            return False
        data = self.task.data
        heterogeneity = data.heterogeneity if isinstance(data, Synthetic) else 0
        sources_differ = type(self.population.partition) is not IID or heterogeneity > 0
        knows_data = Knowledge.OWN_DATA in self.knows or self.level == "data"
        return sources_differ and (self.trains or knows_data)

    @property
    def has_closed_form(self) -> bool:
        """Whether gradients that are turned into data are so by a formula."""
        return type(self.poison_data.inversion_for(self.task.data, self.task.model)) is ClosedForm

    @property
    def is_same_each_round(self) -> bool:
        """Whether the attackers are known to answer one model alike in every round."""
        has_batches = 0 < (self.population.batch or 0) < self.population.data_per_attacker
        for attack in self.attacks:
            settled = attack.data_only or self.has_closed_form or self.poison_data.fixed
            searches = self.level == "data" and not settled
            if searches or (has_batches and attack.uses_data) or not is_same_each_round(attack):
                return False
        return not self.is_scheduled
