"""Compiles guard.cpp, once for each build of PyTorch."""

import hashlib
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

SOURCE = Path(__file__).with_name("guard.cpp")


class Unbuildable(Exception):
    """This machine lacks something that it takes."""


def built():
    """The shared library's path. A compiler's error is no reason to skip, and is raised."""
    torch = Path(find_spec("torch").origin).parent
    name = hashlib.sha256(SOURCE.read_bytes() + f"{torch}{version('torch')}".encode()).hexdigest()
    library = SOURCE.parent / "__pycache__" / f"guard-{name[:16]}.so"
    if library.exists():
        return library
    if sys.platform != "linux":
        raise Unbuildable("it is for Linux")
    if shutil.which("g++") is None:
        raise Unbuildable("g++ is not installed")
    library.parent.mkdir(exist_ok=True)
    partial = library.with_suffix(f".{os.getpid()}")
    linked = [f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib", "-lc10", "-ltorch_cpu"]
    compiler = ["g++", "-std=c++20", "-shared", "-fPIC", f"-I{torch}/include"]
    subprocess.run([*compiler, SOURCE, *linked, "-o", partial], check=True)
    return partial.replace(library)
