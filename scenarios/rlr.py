"""The robust learning rate against a backdoor on Fashion-MNIST: Ozdayi et al. (2021)."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from torch import Tensor, nn

from fedpoison.clients import Backdoor
from fedpoison.clients.backdoors import Pixels
from fedpoison.data import Data
from fedpoison.models import Network
from fedpoison.sweeps import Scenario, Sweep

PLUS = Pixels(at=[*((row, 5) for row in range(5, 10)), *((7, column) for column in range(3, 8))])


class Normalise(nn.Module):
    """By the mean and the deviation of Fashion-MNIST's pixels."""

    def forward(self, images: Tensor) -> Tensor:
        return (images - 0.2860) / 0.3530


class PublishedCNN(Network):
    """The authors' network. Pooling before the second ReLU gives the same numbers sooner."""

    def module(self, data: Data) -> nn.Module:
        return nn.Sequential(
            Normalise(),
            *(nn.Conv2d(1, 32, 3), nn.ReLU(inplace=True)),
            *(nn.Conv2d(32, 64, 3), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Flatten(), nn.Dropout(0.5), nn.Linear(9216, 128), nn.ReLU(), nn.Dropout(0.5)),
            nn.Linear(128, 10),
        )


def scenario(quick: bool) -> Scenario:
    """The quick version has a third of the data, and an MLP in place of the CNN."""
    sweep = Sweep(
        settings={
            "data": {"name": "fashion-mnist", "size": 20_000} if quick else "fashion-mnist",
            "model": "mlp" if quick else PublishedCNN(),
            "sources": 10,
            "compromised": True,
            "attack": Backdoor(poison=PLUS, source_class=5, target_class=7, share=0.5),
            "poison_data": {"fixed": True},
            "batch": 256,
            "local": {"epochs": 2, "clip": 10, "optimizer": {"lr": 0.1, "momentum": 0.9}},
            "rounds": 19,
            "evaluate_every": 1,
        },
        axes={
            "setting": {
                "no attack": {"poisons": 0},
                "attack": {"poisons": 1},
                "attack, with rlr": {"poisons": 1, "strategy": "rlr(threshold=4)"},
            }
        },
        metric="attack_success",
        along="round",
    )
    return Scenario(title="One of ten sources marks sandals as sneakers", panels=[sweep])
