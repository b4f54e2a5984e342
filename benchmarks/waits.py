"""What a new user waits for: whole commands, with an empty cache of kernels."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.runs import images
from benchmarks.timing import milliseconds
from fedpoison.data import FashionMNIST

_COMMAND = [sys.executable, "-m", "fedpoison"]
_NETWORK = """
model = "mlp"
sources = 20
batch = 25
strategy = "cwtm"
attack = "alie"
poisons = 5
rounds = 600
"""


def waits(device: torch.device) -> Iterator[str]:
    help_time = milliseconds(lambda: subprocess.check_output([*_COMMAND, "--help"]), 1)
    torch_time = milliseconds(lambda: subprocess.check_call([sys.executable, "-c", "import torch"]))
    yield f"fedpoison --help: {help_time:.0f} ms. Importing PyTorch: {torch_time / 1000:.1f} s."
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        first, whole, _ = _timed(folder, "quick", device, "run", "quickstart")
        yield f"The quickstart: one run is stored after {first:.1f} s, and all after {whole:.1f} s."

        own = isinstance(images(), FashionMNIST)
        data = '"fashion-mnist"' if own else '{ name = "logistic", size = 60000, dim = 784 }'
        (scenario := folder / "network.toml").write_text(f"data = {data}{_NETWORK}")
        _, dry, said = _timed(folder, "network", device, "run", str(scenario), "--dry-run")
        stored, *_ = _timed(folder, "network", device, "run", str(scenario))
        yield (
            f"A network's --dry-run: {dry:.1f} s. It says: {said.splitlines()[-1]} "
            f"The command then stores its run after {stored:.1f} s."
        )


def _timed(folder: Path, name: str, device: torch.device, *words: str) -> tuple[float, float, str]:
    """The seconds until the first run is stored and until the end, and what was printed."""
    out, start = folder / name, time.time()
    printed = subprocess.run(
        [*_COMMAND, *words, "--out", str(out), "--device", str(device)],
        env=os.environ | {"NUMBA_CACHE_DIR": str(folder / f"{name}-kernels")},
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    stored = (run.stat().st_mtime for run in out.glob("runs/*.npz"))
    return min(stored, default=start) - start, time.time() - start, printed
