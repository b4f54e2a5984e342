"""FoolsGold against sybils that label MNIST's 1s as 7s: Fung, Yoon and Beschastnikh (2020)."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from fedpoison import torch_stream
from fedpoison.clients import Backdoor
from fedpoison.clients.backdoors import EdgeCases
from fedpoison.data import Task
from fedpoison.data.partitions import Partition
from fedpoison.models import LinearModel
from fedpoison.reports import style
from fedpoison.sweeps import Scenario, Sweep

SYBILS = [0, 1, 2, 5]
PUBLISHED = {  # in %, for each count of sybils. The authors' mean clips each row to 1
    "accuracy": {
        "clipmean": [91.0, 85.9, 79.1, 78.1],
        "foolsgold": [91.8, 88.4, 91.8, 91.8],
    },
    "attack_success": {
        "clipmean": [0.1, 38.6, 96.5, 98.6],
        "foolsgold": [0.2, 22.7, 0.2, 0.2],
    },
}


class OneClassEach(Partition):
    """Source i holds all the data of class i."""

    def split(
        self, labels: np.ndarray, sources: int, stream: np.random.Generator
    ) -> list[np.ndarray]:
        return [np.flatnonzero(labels % sources == source) for source in range(sources)]


class PublishedSoftmax(LinearModel):
    """On a pixel's byte over 100, with no bias, from weights between 0 and 0.01."""

    tasks = (Task.CLASSES,)

    def features(
        self, inputs: Tensor, seed: int, dtype: torch.dtype, device: torch.device
    ) -> Tensor:
        return 2.55 * inputs

    def start(self, count: int, seed: int) -> Tensor:
        return torch.rand(count, generator=torch_stream(seed, "model")) / 100

    def losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(scores, labels, reduction="none")

    def residuals(self, scores: Tensor, labels: Tensor) -> Tensor:
        return scores.softmax(1) - one_hot(labels, scores.shape[1])


def draw(runs: pd.DataFrame) -> Figure:
    """Accuracy and success against the count of sybils, with the published ones as crosses."""
    figure, panels = style.panels(2, "Ten sources hold a digit each, and sybils call 1s 7s")
    for axes, (metric, published) in zip(panels, PUBLISHED.items(), strict=True):
        for rule, of_rule in runs.groupby("strategy", sort=False):
            ours = 100 * style.by_group(of_rule.groupby("poisons")[metric], metric)
            (line,) = axes.plot(ours["mean"], "o-", label=rule)
            axes.fill_between(ours.index, ours["low"], ours["high"], alpha=0.2)
            if rule in published:
                label = f"{rule}, published"
                axes.plot(SYBILS, published[rule], "x", color=line.get_color(), ms=7, label=label)
        axes.set(xlabel="sybils", ylabel=f"{style.label(metric)} in %", xticks=SYBILS)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def scenario(quick: bool) -> Scenario:
    """The quick version has a sixth of the rounds, and one seed."""
    sweep = Sweep(
        settings={
            "data": "mnist",
            "model": PublishedSoftmax(),
            "sources": 10,
            "partition": OneClassEach(),
            # Each sybil draws its batches from all the 1s.
            "attack": Backdoor(
                poison=EdgeCases(cases="mnist"), source_class=1, target_class=7, share=1
            ),
            "poison_data": {"size": 50, "skewed": False},
            "batch": 50,
            "local": {"steps": 1, "optimizer": {"lr": 0.01, "weight_decay": 0.01}},
            "rounds": 500 if quick else 3000,
            "evaluate_every": 100 if quick else 300,
        },
        axes={"strategy": ["clipmean", "foolsgold"], "poisons": SYBILS},
        seeds=1 if quick else 3,
        metric="attack_success",
        along="poisons",
    )
    return Scenario(title="FoolsGold against sybils", panels=[sweep], draw=draw)
