"""The paper's Figure 3: test loss against model size, on MNIST and Fashion-MNIST."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from fedpoison.sweeps import Scenario, Sweep


def scenario(quick: bool) -> Scenario:
    panels = [
        Sweep(
            title=data,
            settings={
                "data": data,
                "model": "random-features",
                "strategy": "cwtm",
                "attack": "gradient-ascent",
                "batch": 1000,
                "rounds": 180 if quick else 600,  # 60 rounds are an epoch
            },
            axes={
                "model.dim": [10, 100, 1000] if quick else [10, 30, 100, 300, 1000, 3000],
                "poisons": [0, 10] if quick else [0, 1, 3, 10],
            },
            seeds=1 if quick else 3,
        )
        for data in ("MNIST", "Fashion-MNIST")
    ]
    title = "Softmax on d random features, CwTM, P poisons in each batch of 1,000"
    return Scenario(title=title, panels=panels)
