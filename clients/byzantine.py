"""The client that speaks for all attackers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpoison.clients import checks
from fedpoison.clients.attack import Attack
from fedpoison.clients.poison_data import realise
from fedpoison.clients.scene import Scene
from fedpoison.clients.view import Attackers, Defence, Knowledge, View
from fedpoison.data import Samples
from fedpoison.data.local_data import Batch, LocalData
from fedpoison.gradients import Gradients, Repeated
from fedpoison.settings.plugins import blamed
from fedpoison.support import records


@dataclass(frozen=True)
class Poisons:
    gradients: Gradients
    diagnostics: Mapping[str, float | Tensor]


class ByzantineClient:
    """Shows an attack what it declared that it knows, and checks what it sends.

    `state` holds the attack's own state, the attackers' momentum, and their data if those are
    fixed or are to be kept.
    """

    def __init__(self, attack: Attack, scene: Scene) -> None:
        self.state: dict[str, Any] = {}
        self._attack, self._scene, self._trainer = attack, scene, scene.trainer
        self._local_data: LocalData | None = None
        self._knows = list(attack.knows)
        self._facts = {
            Knowledge.HONEST_DATA: scene.honest_at,
            Knowledge.TRUE_MODEL: scene.true_model,
        }

    def reply(
        self,
        parameters: Tensor,
        round: int,
        honest: Gradients | None,
        rule_state: Any = None,
        arrived: np.ndarray | None = None,
    ) -> Poisons | None:
        """None if no attacker takes part, or if the attack needs honest rows and there are none.

        If some honest rows are missing, `arrived` has the others' places among those that were due.
        """
        present = self._scene.attendance(round)
        blind = Knowledge.HONEST_GRADIENTS in self._knows and not honest
        if blind or (present is not None and not len(present)):
            return None
        view_at = partial(self._view, round=round, rule_state=rule_state, arrived=arrived)
        with blamed(self._attack, f"in round {round}"):
            if self._scene.data_level and not self._attack.data_only:
                view, gradients = self._through_data(parameters, present, honest, view_at)
            else:
                view = view_at(parameters, present, honest)
                gradients = checks.rows(self._attack.gradients(view), view.poisons, parameters)
            return Poisons(gradients, records.numbers(view.diagnostics, records.ATTACK))

    def _view(
        self,
        parameters: Tensor,
        present: np.ndarray | None,
        honest: Gradients | None,
        *,
        round: int,
        rule_state: Any,
        arrived: np.ndarray | None,
    ) -> View:
        scene = self._scene
        known: dict[Knowledge, Any] = {}
        for kind in self._knows:
            if kind is Knowledge.OWN_DATA:
                known[kind] = partial(self._own_gradients, parameters, present)
            elif kind is Knowledge.DEFENCE:
                context = cache(partial(scene.context, parameters, round))
                known[kind] = Defence(
                    rule=scene.rule, ridge=scene.ridge, state=rule_state, context=context
                )
            else:
                known[kind] = honest if kind is Knowledge.HONEST_GRADIENTS else self._facts[kind]
        return View(
            parameters=parameters.clone(),
            round=round,
            poisons=scene.poisons if present is None else len(present),
            participants=scene.participants(round),
            state=self.state.setdefault("attack", {}),
            diagnostics={},
            target=None if scene.target is None else scene.target.clone(),
            shape=scene.data.shape,
            classes=scene.data.classes,
            _seed=scene.seed,
            _known=known,
            _attackers=Attackers(
                count=scene.poisons,
                present=range(scene.poisons) if present is None else present.tolist(),
                trainer=self._trainer,
            ),
            _honest_ids=lambda: scene.honest_ids(round)[... if arrived is None else arrived],
        )

    def _own_gradients(
        self, parameters: Tensor, present: np.ndarray | None, view: View
    ) -> Gradients:
        """Train on the attackers' own data, as the attack poisons them."""
        scene, fixed = self._scene, self._scene.poison_data.fixed
        key = "data" if self._attack.data_only else "own data"

        def bounded(samples: Samples) -> Samples:
            return Samples(scene.poison_data.project(samples.inputs), samples.labels)

        def poisoned(samples: Samples) -> Samples:
            # Bounded first too, so that an attack labels the features that will be used.
            made = checks.samples(self._attack.data(view, bounded(samples.copy())), samples)
            made = bounded(made)
            if fixed or scene.data_level:
                self.state[key] = (made.inputs, made.labels)
            return made

        def batch_at(step: int) -> Batch:
            batch = local_data.at(step, present)
            samples = batch.samples if fixed else poisoned(batch.samples)
            return Batch(self._trainer.learner.encode(samples), batch.sizes)

        def adjust(local: Tensor, gradients: Tensor) -> Tensor:
            followed = self._attack.local_gradients(view, local, gradients)
            return checks.rows(followed, view.poisons, parameters).dense()

        if fixed and key not in self.state:
            poisoned(scene.own_data())
        local_data = self._local_data = self._local_data or scene.hold(
            Samples(*self.state[key]) if fixed else scene.own_data()
        )
        bent = adjust if self._attack.defines("local_gradients") else None
        gradients = self._trainer.gradients(parameters, view.round, batch_at, bent)
        return self._trainer.smoothed(gradients, self.state, present, scene.poisons)

    def _through_data(
        self,
        parameters: Tensor,
        present: np.ndarray | None,
        honest: Gradients | None,
        view_at: Callable[..., View],
    ) -> tuple[View, Gradients]:
        """Turn the attack's gradients into data, and train on those as an honest client would."""
        scene, fixed = self._scene, self._scene.poison_data.fixed
        place, everyone = parameters, False
        if fixed and scene.target is not None and "data" not in self.state:
            place = scene.target  # a fixed set must do its work where training is meant to end
            honest, everyone = scene.honest_at(place), True
        view = view_at(place, None if fixed else present, honest)
        view = replace(view, _honest_ids=None) if everyone else view
        if not fixed or "data" not in self.state:
            wanted = checks.rows(self._attack.gradients(view), view.poisons, parameters)
            rows = wanted.row(0)[None] if isinstance(wanted, Repeated) else wanted.dense()
            learner, width = self._trainer.learner, scene.data.width
            found, report = realise(rows, place, scene.model, learner, width, scene.poison_data)
            view.diagnostics.update(report)
            self.state["data"] = (found.inputs, found.labels)

        samples = Samples(*self.state["data"])
        if fixed and present is not None and len(samples) > 1:
            samples = samples.take(torch.from_numpy(present))
        # However many copies of its datum a source holds, their mean gradient is that of one.
        sizes = [1] * len(samples) if scene.per_source else None
        batch = Batch(self._trainer.learner.encode(samples), sizes)
        gradients = self._trainer.gradients(parameters, view.round, lambda step: batch)
        count = scene.poisons if present is None else len(present)
        if len(gradients) < count:
            gradients = Repeated(gradients.dense()[0], count)
        memory = self.state.setdefault("inverted", {})
        return view, self._trainer.smoothed(gradients, memory, present, scene.poisons)
