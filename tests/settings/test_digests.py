"""Code that can give another result has another key."""

import os
import subprocess
import sys
import threading
from functools import partial
from importlib import import_module
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from fedpoison.settings import plugins
from fedpoison.settings.plugins import reach
from fedpoison.settings.plugins.digests import digest, fingerprint


class Scale(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def make(self):
        return nn.Linear(2, self.factor)


def holding(value):
    return lambda: value


def network(*layers, frozen=False):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 2).requires_grad_(not frozen), *layers)


VARIED = {
    "default": lambda k: lambda width=k: width,
    "keyword": lambda k: lambda *, width=k: width,
    "body": lambda k: (lambda: 1, lambda: 2)[k - 1],
    "tuple": lambda k: holding((k, 8)),
    "table": lambda k: holding({1: k, "a": 2}),
    "namespace": lambda k: holding(SimpleNamespace(width=k)),
    "tensor": lambda k: holding(torch.full((3,), k)),
    "bfloat16": lambda k: network(Scale(k)).bfloat16(),
    "bfloat16 weights": lambda k: torch.full((3,), k, dtype=torch.bfloat16),
    "class": lambda k: holding((nn.ReLU, nn.Sigmoid)[k - 1]),
    "partial": lambda k: partial(nn.Linear, 2, k),
    "method": lambda k: Scale(k).make,
    "frozen": lambda k: network(frozen=k == 1),
    "attribute": lambda k: network(Scale(k)),
    "function": lambda k: network(Scale((torch.relu, torch.tanh)[k - 1])),
}


@pytest.mark.parametrize("name", VARIED)
def test_a_key_follows_what_code_holds(name):
    assert digest(VARIED[name](1)) == digest(VARIED[name](1)) != digest(VARIED[name](2))


def test_code_may_hold_itself_or_what_cannot_be_pickled():
    def again():
        return again

    assert digest(again) != digest(holding(threading.Lock()))


def test_a_key_follows_the_helper_files_of_a_plug_in(tmp_path):
    (tmp_path / "mine.py").write_text("def model():\n    from widths import ALL\n    return ALL")
    model, keys = plugins.load_reference(f"{tmp_path}/mine.py:model"), set()
    for widths in ([1], [2]):
        (tmp_path / "widths.py").write_text(f"ALL = {widths}")
        keys.add(fingerprint(model))
    assert len(keys) == 2


@pytest.mark.long
def test_a_key_is_the_same_in_every_process():
    program = "from fedpoison.settings.plugins.digests import digest;"
    program += "print(digest(lambda x: x in {'a', 'b', 'c'}))"
    commands = [
        subprocess.Popen(
            [sys.executable, "-c", program],
            env=os.environ | {"PYTHONHASHSEED": seed},
            stdout=subprocess.PIPE,
        )
        for seed in "12"
    ]
    first, second = (command.communicate()[0] for command in commands)
    assert first == second != b""


def test_a_package_that_pip_put_elsewhere_is_a_library_and_a_file_beside_it_is_not(
    tmp_path, monkeypatch
):
    """Hashing all that PyTorch's functions reach would never end."""
    for name in "shelved/__init__.py", "shelved_alone.py", "shelved_mine.py":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "shelved-1.dist-info").mkdir()
    record = "../../bin/shelved,,\nshelved/__init__.py,,\nshelved_alone.py,,\n"
    (tmp_path / "shelved-1.dist-info/RECORD").write_text(record)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(reach, "libraries", reach.libraries.__wrapped__)
    names = "shelved", "shelved_alone", "shelved_mine"
    assert [reach.is_users(import_module(name).__name__) for name in names] == [False, False, True]
