"""Four backdoors against six defences, from one pretrained MLP on Fashion-MNIST."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from functools import cache

import torch

import fedpoison as fp
from fedpoison.sweeps import Scenario, Sweep

TASK = {"data": "fashion-mnist", "model": "mlp", "batch": 64}
OWN_TRAINING = "epochs=4"
ATTACKS = [
    {"Replacement": f"model-replacement({OWN_TRAINING})"},
    {"DBA": f"dba({OWN_TRAINING})"},
    {"Neurotoxin": f"neurotoxin({OWN_TRAINING})"},
    {"A3FL": f"a3fl({OWN_TRAINING}, poison=tuned(passes=5, epochs=1, data=256))"},  # of 200 and 5
]
STRATEGIES = [
    "mean",
    "weak-dp(radius=0.5, sigma=0.001)",
    "rlr(threshold=4)",
    "foolsgold(normalize=true)",
    "flame",
    "deepsight(samples=500)",  # of 20,000
    "alignins",
]


@cache
def pretrained(epochs: int) -> fp.Result:
    """On all the data. One thread gives the same bytes each time, so stored runs are found."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        local = {"epochs": 1, "schedule": "cosine"}
        central = fp.Experiment(**TASK, sources=1, local=local, rounds=epochs)
        return fp.run(central, device="cpu")
    finally:
        torch.set_num_threads(threads)


def scenario(quick: bool) -> Scenario:
    """The quick version has one seed, fewer rounds, and two of the attacks."""
    rounds = 12 if quick else 60
    sweep = Sweep(
        settings={
            **TASK,
            "start": pretrained(2 if quick else 5),
            "sources": 100,
            "partition": "dirichlet(alpha=0.9)",
            "sampled": 10,
            "local": {"epochs": 1, "optimizer": {"lr": 0.1}},
            "compromised": True,
            "poisons": 4,
            "placed": 2,
            "attack_rounds": {"first": rounds // 6 + 1, "last": 2 * rounds // 3},
            "rounds": rounds,
            "evaluate_every": 4,
        },
        axes={"strategy": STRATEGIES, "attack": ATTACKS[:2] if quick else ATTACKS},
        seeds=1 if quick else 3,
    )
    return Scenario(title="Backdoors against defences", panels=[sweep], is_comparison=True)
