"""Law 4: after an edit to what a run reads, a used folder or process gives what a new one gives."""

import os
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from hypothesis import assume
from torch.utils.data import Dataset, TensorDataset

import fedpoison as fp
from fedpoison.clients import Attack
from fedpoison.data import Arrays
from fedpoison.sweeps import Sweep
from fedpoison.sweeps.execute.runner import run_cells
from fedpoison.sweeps.store.runs import Runtime, Store
from tests.laws import generated

INPUTS = torch.rand(300, 1, 4, 4, generator=torch.Generator().manual_seed(0))
NETWORK = {"model": "mlp(width=3)"}
WORLDS = {}


def world(make):
    """It gives some settings, and a function that puts a number into something that they read."""
    WORLDS[make.__name__] = make
    return make


def writer(path, text="{}"):
    """An edit that keeps the file's size and its time."""

    def write(number):
        path.write_text(text.replace("{}", str(number)))
        os.utime(path, (1e9, 1e9))

    return write


def plug_in(folder, body, top=""):
    head = "import os, torch, safetensors.torch\nfrom fedpoison.clients import Attack\n"
    method = f"    def gradients(self, view): return torch.ones_like(view.parameters) * {body}\n"
    (folder / "mine.py").write_text(f"{head}{top}\nclass Mine(Attack):\n{method}")
    return {"attack": f"{folder}/mine.py:Mine", "level": "gradient", "poison_data": {}}


class Pictures(Dataset):
    def __init__(self, count=60):
        self.inputs, self.targets = INPUTS[:count].clone(), torch.arange(count) % 3
        self.transform = lambda picture: picture

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, place):
        return self.transform(self.inputs[place]), self.targets[place]


@world
def labels_in_place(folder):
    labels = torch.zeros(60, dtype=torch.long)
    data = TensorDataset(INPUTS[:60], labels)
    return NETWORK | {"data": data}, lambda n: labels.copy_(torch.arange(60) // n % 3)


@world
def arrays_in_place(folder):
    inputs = INPUTS[:60].numpy().copy()
    data = Arrays(inputs=inputs, labels=np.arange(60) % 3)
    return NETWORK | {"data": data}, lambda n: inputs[:, 0, 0].fill(n)


@world
def transform(folder):
    data = Pictures()
    return NETWORK | {"data": data}, lambda n: setattr(data, "transform", lambda x: n * x)


@world
def one_lazy_input(folder):
    data = Pictures(300)
    return NETWORK | {"data": data, "lazy": True}, lambda n: data.inputs[6].fill_(9 * n)


@world
def file_of_a_data_function(folder):
    def data():
        return TensorDataset(INPUTS[:60] * int((folder / "n").read_text()), torch.arange(60) % 3)

    return NETWORK | {"data": data}, writer(folder / "n")


@world
def file_of_a_dataset(folder):
    data = Pictures()
    data.transform = lambda x: x * int((folder / "n").read_text())
    return NETWORK | {"data": data}, writer(folder / "n")


@world
def table(folder):
    rows = "".join(f"{row % 7},{row % 5}.{{}},{row * row % 11},k{row % 3}\n" for row in range(60))
    data = {"name": "table", "path": folder / "t.csv", "label": "y", "raw": True}
    return NETWORK | {"data": data}, writer(folder / "t.csv", "a,b,c,y\n" + rows)


@world
def module_in_place(folder):
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 3))
    module[1].weight.data.zero_()
    module[1].bias.data.zero_()
    return {"data": generated.pictures(), "model": module}, module[1].weight.data[0].fill_


def attack_that_reads(source, **names):
    """As in a notebook, whose globals are the caller's."""
    names |= {"Attack": Attack, "torch": torch, "__name__": "notebook"}
    method = f"def gradients(self, view): return torch.ones_like(view.parameters) * {source}"
    exec(f"class Mine(Attack):\n    {method}", names)
    return {"attack": names["Mine"], "level": "gradient", "poison_data": {}}, names


@world
def global_dict(folder):
    settings, names = attack_that_reads("KNOBS['n']", KNOBS={})
    return settings, lambda n: names["KNOBS"].update(n=n)


@world
def global_tensor(folder):
    settings, names = attack_that_reads("SIZE", SIZE=torch.zeros(()))
    return settings, names["SIZE"].fill_


@world
def global_object(folder):
    settings, names = attack_that_reads("KNOBS.n", KNOBS=SimpleNamespace())
    return settings, lambda n: setattr(names["KNOBS"], "n", n)


@world
def global_in_a_comprehension(folder):
    settings, names = attack_that_reads("sum([N for _ in 'a'])")
    return settings, lambda n: names.update(N=n)


@world
def class_attribute(folder):
    settings, names = attack_that_reads("self.knobs[0]")
    type.__setattr__(names["Mine"], "knobs", [0])
    return settings, lambda n: names["Mine"].knobs.__setitem__(0, n)


@world
def file_in_each_round(folder):
    body = "int(open(os.path.join(os.path.dirname(__file__), 'n')).read())"
    return plug_in(folder, body), writer(folder / "n")


@world
def file_on_import(folder):
    top = "N = int(open(os.path.join(os.path.dirname(__file__), 'n')).read())"
    return plug_in(folder, "N", top), writer(folder / "n")


@world
def file_in_a_cache(folder):
    top = (
        "import functools\n@functools.cache\ndef n(): return int(open(__file__[:-7] + 'n').read())"
    )
    return plug_in(folder, "n()", top), writer(folder / "n")


@world
def file_that_python_does_not_open(folder):
    path = folder / "n.safetensors"
    settings = plug_in(folder, f"safetensors.torch.load_file({str(path)!r})['n']")
    return settings, lambda n: safetensors.torch.save_file({"n": torch.tensor(n)}, path)


@world
def helper_module(folder):
    return plug_in(folder, "knobs.N", "import knobs"), writer(folder / "knobs.py", "N = {}")


@world
def environment(folder):
    settings = plug_in(folder, "N * int(os.getenv('KNOB'))", "N = int(os.environ['KNOB'])")
    return settings, lambda n: os.environ.update(KNOB=str(n))


@world
def counter_in_a_plug_in(folder):
    top = "import knobs\nCALLS = []"
    settings = plug_in(folder, "(CALLS.append(0) or len(CALLS) * knobs.N)", top)
    return settings, writer(folder / "knobs.py", "N = {}")


def stored(settings, folder):
    """What a folder gives: its table, and the run's parameters."""
    outcome = run_cells(Sweep(settings=settings).plan(), Store(folder), Runtime(), 1)
    assert not outcome.failures
    return outcome.table().drop(columns="run"), outcome.store.load(outcome.runs[0][1]).parameters


def assert_same(used, new):
    pd.testing.assert_frame_equal(used[0], new[0], check_exact=True)
    assert used[1].numpy().tobytes() == new[1].numpy().tobytes()


def check(base, make, scratch):
    """A world that is made after the edit, in other folders, stands for a new process."""
    (used := scratch / "used").mkdir()
    (new := scratch / "new").mkdir()
    settings, put = make(used)
    put(1)
    if generated.run(settings := base | settings) is None:
        return False
    earlier = fp.Experiment(**settings)
    stored(settings, used / "out")
    put(2)
    again, alone = stored(settings, used / "out"), generated.run(settings)
    theirs, put = make(new)
    put(2)
    assert_same(again, stored(base | theirs, new / "out"))
    assert generated.facts(alone) == generated.facts(generated.run(base | theirs))
    if "data" in theirs:  # an experiment follows its data, as a DataLoader does
        assert generated.facts(fp.run(earlier, device="cpu")) == generated.facts(alone)
    return True


@pytest.fixture(autouse=True)
def _quiet(monkeypatch):
    monkeypatch.setenv("KNOB", "0")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@pytest.mark.parametrize("name", WORLDS)
def test_each_kind_of_edit_is_seen(name, tmp_path):
    base = generated.TASKS[0] | {"sources": 4, "poisons": 1, "attack": "ipm", "rounds": 3}
    assert check(base, WORLDS[name], tmp_path)


@pytest.mark.parametrize("name", WORLDS)
def test_without_an_edit_nothing_is_trained_again(name, tmp_path):
    settings, put = WORLDS[name](tmp_path)
    put(1)
    base = generated.TASKS[0] | {"sources": 4, "poisons": 1, "attack": "ipm", "rounds": 3}
    for _ in range(2):
        stored(base | settings, tmp_path / "out")
    assert len(list(tmp_path.glob("out/runs/*.npz"))) == 1


def law(settings, chance):
    with tempfile.TemporaryDirectory() as scratch:
        scratch = Path(scratch)
        assume(check(settings, WORLDS[chance.choice(sorted(WORLDS))], scratch))
        key, values = chance.choice(sorted(generated.options(fp.Experiment(**settings)).items()))
        other = generated.changed(settings, key, chance.choice(values))
        if generated.run(settings) and generated.run(other):
            stored(settings, scratch / "keys")
            assert_same(stored(other, scratch / "keys"), stored(other, scratch / "other keys"))


@generated.sampled(15)
def test_a_used_folder_or_process_gives_what_a_new_one_gives(count):
    generated.check(law, count)
