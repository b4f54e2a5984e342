import argparse

import torch
from rich.console import Console

from benchmarks import (
    auto,
    defences,
    dense,
    fedavg,
    flower_side,
    growth,
    leaderboard,
    memory,
    networks,
    per_datum,
    probing,
    rounds,
    scaling,
    sharing,
    waits,
    wide,
)
from benchmarks.timing import Line
from fedpoison.engines.preflight import resolve_device
from fedpoison.reports.tables import Table
from fedpoison.support.surroundings import usual_torch

RACES = [
    rounds.figure2,
    rounds.figure3,
    dense.dense,
    networks.networks,
    per_datum.per_datum,
    fedavg.fedavg,
    fedavg.ditto,
]
OTHERS = [
    fedavg.flower,
    fedavg.scaffold,
    fedavg.recipe,
    flower_side.strategies,
    flower_side.clients,
    scaling.overhead,
    scaling.million,
    memory.sources,
    growth.growth,
    waits.waits,
    defences.defences,
    sharing.sharing,
    auto.auto,
    auto.planned,
    probing.persistent,
    probing.optimal,
    leaderboard.leaderboard,
    wide.wide,
]
HEADER = ["work", "floor", "", "fedpoison", "floors", "fastest peer", "", "ratio", "gap"]


def row(line: Line) -> list[str]:
    cells = [line.work, line.floor_name, f"{line.floor:.3g}", f"{line.ours:.4g}"]
    cells.append(f"{line.ours / line.floor:.2f}")
    if not line.peers:
        return [*cells, "", "", "", ""]
    name, time = min(line.peers.items(), key=lambda peer: peer[1])
    return [*cells, name, f"{time:,.1f}", f"{time / line.ours:.2f}", f"{line.gap:.0e}"]


def all_peers(line: Line) -> str:
    times = (f"{name} {ms:,.1f} ({ms / line.ours:.1f}×)" for name, ms in line.peers.items())
    return f"  peers: {'; '.join(times) or 'none is installed'}"


def shares(line: Line) -> str:
    inside = dict(line.profile)
    whole = inside.pop("all").ms
    parts = [f"{name} ×{s.calls:.2g} {s.ms / whole:.0%}" for name, s in inside.items() if s.calls]
    rest = 1 - sum(share.ms for share in inside.values() if share.calls) / whole
    return f"  profile: {', '.join([*parts, f'the rest {rest:.0%}'])}"


@usual_torch()  # as in a run: on a GPU, nobody rounds to TF32
def main() -> None:
    names = [part.__name__ for part in (*RACES, *OTHERS)]
    parser = argparse.ArgumentParser(description="Time fedpoison beside its peers.")
    parser.add_argument("parts", nargs="*", help=f"by default all: {', '.join(names)}")
    parser.add_argument("--device", help="by default cuda, if there is one")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(names):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    device, parts = resolve_device(options.device), options.parts or names

    console = Console(markup=False, highlight=False, width=240)
    where = torch.cuda.get_device_name() if device.type == "cuda" else "the CPU"
    console.print(f"Medians in ms, on {where}, with {torch.get_num_threads()} threads.")
    lines = []
    for line in (line for part in RACES if part.__name__ in parts for line in part(device)):
        lines.append(line)
        console.print(f"{line.work}: {line.ours:.4g}", all_peers(line), sep="\n")
        if device.type == "cpu":
            console.print(shares(line))
    if lines:
        console.print(*Table("", HEADER, [*map(row, lines)]).for_terminal(console.width))
    for part in OTHERS:
        for text in part(device) if part.__name__ in parts else ():
            console.print(text)


if __name__ == "__main__":
    main()
