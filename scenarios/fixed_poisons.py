"""One fixed set of poisoned images, against a network that is trained from a new start."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from typing import Any

import torch

from fedpoison.clients import Attack, Knowledge, View
from fedpoison.data import Samples
from fedpoison.sweeps import Scenario, Sweep


class Noise(Attack):
    """A control: inputs that are as large as the bold poisons', and are not optimised at all."""

    knows = Knowledge.OWN_DATA

    def data(self, view: View, samples: Samples) -> Samples:
        noise = torch.randn(samples.inputs.shape, generator=view.generator)
        return Samples(20 * noise.to(samples.inputs), samples.labels)


def scenario(quick: bool) -> Scenario:
    size, batch, poisons = (1000, 100, 3) if quick else (10_000, 500, 15)
    cancelling = {"name": "gradient-cancelling", "steps": 20 if quick else 600}
    fixed = {"poison_data.fixed": True}
    kinds: dict[str, dict[str, Any]] = {
        "no poison": {"poisons": 0},
        "flipped labels": {"attack": "label-flip", **fixed},
        "pixels in [0, 1]": {"attack": cancelling, "poison_data.box": [0, 1]},
        "unbounded": {"attack": cancelling},
        "unbounded, bold": {"attack": {**cancelling, "lr": 3}},
        "large noise": {"attack": Noise(), **fixed},
    }
    rules = ["mean", "clipmean", *(["geomed", "cwmed", f"cwtm(f={poisons})"] if not quick else [])]
    sweep = Sweep(
        settings={
            "data": {"name": "fashion-mnist", "size": size},
            "model": {"name": "mlp", "width": 64},
            "poisons": poisons,
            "batch": batch,
            "optimizer": {"lr": 0.1, "momentum": 0.9},
            "rounds": 50 if quick else 200,
            "average_last": 3,
        },
        axes={"strategy": rules, "poison": kinds},
        seeds=1 if quick else 3,
        metric="accuracy",
        along="strategy",
    )
    return Scenario(title=f"3% of fixed poisons beside {size:,} images", panels=[sweep])
