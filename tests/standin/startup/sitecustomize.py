"""Python runs this as it starts. It installs the stand-in once the process has imported PyTorch."""

import sys
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path

ROOT = str(Path(__file__).parents[3])


class AfterTorch:
    def find_spec(self, name, path=None, target=None):
        if name != "torch":
            return None
        spec = PathFinder.find_spec(name, path, target)
        load = spec.loader.exec_module

        def load_and_install(module):
            load(module)
            sys.meta_path.remove(self)
            sys.path.append(ROOT)
            import_module("tests.standin.install").install()

        spec.loader.exec_module = load_and_install
        return spec


sys.meta_path.insert(0, AfterTorch())
