"""Imports run one way."""

import ast
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [
    "errors support",
    "settings",
    "gradients",
    "data",
    "models result",
    "population",
    "training",
    "strategies",
    "algorithms checking",
    "clients",
    "run_setup",
    "metrics",
    "rounds",
    "experiment",  # so that no file of a round, and no metric, knows its keys
    "engines",
    "convergence thresholds sweeps",
    "reports",
    "audit comparison deployment",
    "recommendation",
    "scenarios stored cli study __init__ __main__",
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


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        ".".join(["fedpoison", *path.parent.relative_to(ROOT).parts[folder == "fedpoison" :]])
        for folder in ("fedpoison", "strategies", "clients", "scenarios")
        for path in (ROOT / folder).rglob("__init__.py")
    }
    assert found | {"fedpoison.study"} == set(listed)  # whose files `new` copies


def test_every_file_that_the_package_reads_is_installed():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    package = ROOT / "fedpoison"
    listed = {p for pattern in settings["package-data"]["fedpoison"] for p in package.glob(pattern)}
    read = {p for p in package.rglob("*") if p.suffix in (".html", ".toml", ".md")}
    assert read | {*package.glob("study/*.py")} <= listed
