"""Imports run one way."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [
    "errors files streams plugins parsing settings digests trees records",
    "gradients",
    "data",
    "models constraints optimizer points result",
    "strategies",
    "clients",
    "experiment",
    "engines",
    "convergence thresholds sweeps",
    "reports",
    "audit comparison deployment",
    "scenarios cli __init__ __main__",
]
LAYER = {name: height for height, names in enumerate(LAYERS) for name in names.split()}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("fedpoison"):
            for alias in node.names:
                yield f"{node.module}.{alias.name}".split(".")[1]


def test_no_module_imports_from_a_higher_layer():
    upward = []
    for folder in ("fedpoison", "strategies", "clients", "scenarios"):
        for path in (ROOT / folder).rglob("*.py"):
            home = path.relative_to(ROOT / folder).parts[0] if folder == "fedpoison" else folder
            own = LAYER[home.removesuffix(".py")]
            upward += [(path, n) for n in imported(path) if LAYER.get(n, len(LAYERS) - 1) > own]
    assert upward == []
