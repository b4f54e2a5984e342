"""FoolsGold, FLAME and SignGuard on 100 rows of a million coordinates, beside others' code.

The peers are no packages. To time them, name a folder in FEDPOISON_PEERS that holds checkouts of
vio1etus/FLPoison, DistributedML/FoolsGold and JianXu95/SignGuard, each as `name` or `owner+name`.
Their code is then run. FLPoison's FLAME also needs the hdbscan package.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.defence_peers import Missing, Round, peers
from fedpoison.gradients import Dense
from fedpoison.strategies import Context, Rule

ROWS, ATTACKERS, ROUNDS = 100, 20, 7
# FLAME draws its noise, but so little that the gap to a peer's answer can still be seen.
RULES = {"foolsgold": "foolsgold", "flame": "flame(noise=1e-12)", "signguard": "signguard"}


def defences(device: torch.device) -> Iterator[str]:
    """All take turns, round by round. The first round compiles, and is not counted."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(989, 1000), nn.Linear(1000, 10))
    rows = _rows(sum(parameter.numel() for parameter in model.parameters()))
    yield f"{ROWS} × {rows.shape[1]:,} float32. Medians of rounds 2 to {ROUNDS}, as wall (CPU) ms:"
    for name, rule in RULES.items():
        runners = {"fedpoison": _ours(rule, model, rows.to(device))}
        for peer, make in peers(name).items():
            try:
                runners[peer] = make(model, rows.numpy())
            except Missing as reason:
                yield f"  {name}: {peer} is skipped, since {reason}"
        rounds = [[_timed(runner) for runner in runners.values()] for _ in range(ROUNDS)]
        yield from _report(name, dict(zip(runners, zip(*rounds[1:], strict=True), strict=True)))


def _rows(dim: int) -> Tensor:
    """Honest rows share a direction, and the attackers' share another. Norms are about 1."""
    rng = np.random.default_rng(0)
    rows, (honest, theirs) = (rng.standard_normal((n, dim), np.float32) for n in (ROWS, 2))
    rows[ATTACKERS:] += 0.5 * honest
    rows[:ATTACKERS] = 0.3 * rows[:ATTACKERS] + theirs + 0.5
    rows *= rng.uniform(0.7, 1.3, (ROWS, 1)).astype(np.float32) / np.float32(dim**0.5)
    return torch.from_numpy(rows)


def _ours(name: str, model: nn.Module, rows: Tensor) -> Round:
    rule, state = Rule.resolve(name), None
    context = Context(
        ids=torch.arange(ROWS, device=rows.device),
        parameters=nn.utils.parameters_to_vector(model.parameters()).detach().to(rows.device),
        shapes={key: tuple(parameter.shape) for key, parameter in model.named_parameters()},
    )

    def aggregate() -> Tensor:
        nonlocal state, context
        result = rule.apply(Dense(rows), state, context)
        assert result is not None
        state, context = result.state, replace(context, round=context.round + 1)
        return result.vector.cpu()

    return lambda: aggregate


def _timed(prepare: Round) -> tuple[float, float, Tensor]:
    action: Callable[[], object] = prepare()
    wall, cpu = time.perf_counter(), time.process_time()
    result = action()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return 1000 * wall, 1000 * cpu, torch.as_tensor(result).double()


def _report(name: str, timed: dict[str, tuple[tuple[float, float, Tensor], ...]]) -> Iterator[str]:
    ours = None
    for runner, rounds in timed.items():
        walls, cpus, results = zip(*rounds, strict=True)
        wall, cpu = statistics.median(walls), statistics.median(cpus)
        spread = f"{min(walls):,.0f} to {max(walls):,.0f}"
        line = f"  {name}, {runner}: {wall:,.0f} ({cpu:,.0f}), from {spread}"
        if ours is None:
            ours = wall, cpu, results[-1]
            yield line
        else:
            gap = (results[-1] - ours[2]).norm() / ours[2].norm()
            yield f"{line}; {wall / ours[0]:.1f}× ({cpu / ours[1]:.1f}×); gap {gap:.0e}"
