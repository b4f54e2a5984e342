"""Runs a command on the stand-in. Where that cannot be built, it says why and succeeds."""

import os
import sys
from pathlib import Path

from tests.standin import SWITCH, guard

HERE = Path(__file__).parent

try:
    library = guard.built()
except guard.Unbuildable as reason:
    print(f"SKIPPED: the CUDA stand-in cannot be built: {reason}")
    sys.exit()
paths = [str(HERE / "startup"), *filter(None, [os.environ.get("PYTHONPATH")])]
programs = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
changes = {SWITCH: str(library), "PYTHONPATH": os.pathsep.join(paths), "PATH": programs}
os.execvpe(sys.argv[1], sys.argv[1:], os.environ | changes | {"CUDA_VISIBLE_DEVICES": ""})
