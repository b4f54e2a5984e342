import argparse

import torch
from rich.console import Console

from benchmarks import dense, memory, networks, rounds, scaling
from benchmarks.timing import Line
from fedpoison.engines.preflight import resolve_device
from fedpoison.reports.tables import Table

RACES = [rounds.figure2, rounds.figure3, dense.dense, networks.networks]
OTHERS = [scaling.overhead, scaling.million, memory.sources, scaling.start]
PEERS = ["ByzFL NumPy", "ByzFL torch", "Flower", "torch.sort"]


def row(line: Line) -> list[str]:
    theirs = [
        f"{line.peers[name]:,.{0 if line.peers[name] > 20 else 2}f}" if name in line.peers else ""
        for name in PEERS
    ]
    if not line.peers:
        return [line.work, f"{line.read:.2g}", f"{line.ours:.3g}", *theirs, "", ""]
    ratio = min(line.peers.values()) / line.ours
    return [
        line.work,
        f"{line.read:.2g}",
        f"{line.ours:.3g}",
        *theirs,
        f"{ratio:.1f}",
        f"{line.gap:.0e}",
    ]


def shares(line: Line) -> str:
    inside = dict(line.profile)
    whole = inside.pop("all").ms
    parts = [f"{name} ×{s.calls:.2g} {s.ms / whole:.0%}" for name, s in inside.items() if s.calls]
    rest = 1 - sum(share.ms for share in inside.values() if share.calls) / whole
    return f"{line.work}: {', '.join(parts)}, the rest {rest:.0%}."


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
    lines = [line for part in RACES if part.__name__ in parts for line in part(device)]
    if lines:
        header = ["work", "one read", "fedpoison", *PEERS, "ratio", "gap"]
        console.print(Table("", header, [*map(row, lines)]).for_terminal())
    for line in lines if device.type == "cpu" else ():
        console.print(shares(line))
    for part in OTHERS:
        for text in part(device) if part.__name__ in parts else ():
            console.print(text)


if __name__ == "__main__":
    main()
