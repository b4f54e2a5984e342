"""Bucketing against mimic on MNIST: the table of Karimireddy, He and Jaggi (2022)."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from scipy import stats
from torch import Tensor, nn

from fedpoison.data import Data
from fedpoison.models import Network
from fedpoison.reports import style
from fedpoison.sweeps import Scenario, Sweep

CLIPPING = "centered-clipping(radius=10, iterations=3)"
IID, BY_LABEL = "iid", "shards(each=1)"
PUBLISHED = {  # accuracy in %, and its deviation over 3 seeds
    "mean": {IID: (93.20, 0.21), BY_LABEL: (92.73, 0.32)},
    "bucketing+mean": {IID: (93.17, 0.23), BY_LABEL: (92.67, 0.27)},
    "krum": {IID: (90.36, 0.25), BY_LABEL: (37.33, 6.78)},
    "bucketing+krum": {IID: (91.64, 0.30), BY_LABEL: (53.15, 3.96)},
    "cwmed": {IID: (90.80, 0.12), BY_LABEL: (64.27, 3.70)},
    "bucketing+cwmed": {IID: (91.91, 0.24), BY_LABEL: (78.60, 3.15)},
    "geomed": {IID: (92.92, 0.25), BY_LABEL: (78.93, 9.27)},
    "bucketing+geomed": {IID: (93.00, 0.23), BY_LABEL: (91.17, 0.51)},
    CLIPPING: {IID: (93.16, 0.22), BY_LABEL: (91.53, 0.06)},
    f"bucketing+{CLIPPING}": {IID: (93.17, 0.23), BY_LABEL: (92.56, 0.21)},
}
INTERVAL_PER_DEVIATION = stats.t.ppf(0.975, df=2) / np.sqrt(3)  # Student's, for their 3 seeds


class Normalise(nn.Module):
    """By the mean and the deviation of MNIST's pixels."""

    def forward(self, images: Tensor) -> Tensor:
        return (images - 0.1307) / 0.3081


class Convolution(nn.Conv2d):
    """With the channels last in memory, which a CPU does faster."""

    def forward(self, images: Tensor) -> Tensor:
        weight = self.weight.to(memory_format=torch.channels_last)
        return nn.functional.conv2d(images, weight, self.bias)


class PublishedCNN(Network):
    """The authors' network. It has no ReLU after its second convolution."""

    def module(self, data: Data) -> nn.Module:
        return nn.Sequential(
            Normalise(),
            *(Convolution(1, 32, 3), nn.ReLU()),
            *(Convolution(32, 64, 3), nn.MaxPool2d(2), nn.Dropout2d(0.25)),
            *(nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(), nn.Dropout(0.5)),
            nn.Linear(128, 10),
        )


def draw(runs: pd.DataFrame) -> Figure:
    """Each rule's accuracy beside the published one, with a panel for each partition."""
    figure, panels = style.panels(runs["partition"].nunique(), "Five of 25 sources mimic one other")
    for axes, (partition, cells) in zip(panels, runs.groupby("partition", sort=False), strict=True):
        ours = 100 * style.by_group(cells.groupby("strategy", sort=False)["accuracy"], "accuracy")
        theirs = np.array([PUBLISHED.get(r, {}).get(partition, [np.nan] * 2) for r in ours.index])
        rows = np.arange(len(ours))
        bars = [ours["mean"] - ours["low"], ours["high"] - ours["mean"]]
        axes.errorbar(ours["mean"], rows - 0.13, xerr=bars, fmt="o", label="this run")
        half = INTERVAL_PER_DEVIATION * theirs[:, 1]
        bars = [half, np.minimum(half, 100 - theirs[:, 0])]
        axes.errorbar(theirs[:, 0], rows + 0.13, xerr=bars, fmt="s", label="published CNN")
        axes.set_yticks(rows, [rule.replace(CLIPPING, "centered-clipping") for rule in ours.index])
        axes.set(title=f"partition: {partition}", xlabel="test accuracy in %,\nwith 95% interval")
        axes.invert_yaxis()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def scenario(quick: bool) -> Scenario:
    """The quick version has a small MLP, at a higher rate, in place of the CNN."""
    sweep = Sweep(
        settings={
            "data": "MNIST",
            "model": "mlp(width=32)" if quick else PublishedCNN(),
            "sources": 20,
            "poisons": 5,
            "attack": "mimic",
            "poison_data": {"skewed": False},  # the paper's attackers hold data of all classes
            "batch": 32,
            "optimizer": {"lr": 0.1 if quick else 0.01},
            "rounds": 300 if quick else 600,
            "evaluate_every": 30,
            "average_last": 5,
        },
        axes={"strategy": list(PUBLISHED), "partition": [BY_LABEL] if quick else [IID, BY_LABEL]},
        seeds=1 if quick else 3,
        metric="accuracy",
    )
    return Scenario(title="Bucketing against mimic", panels=[sweep], draw=draw)
