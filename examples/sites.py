"""Seven hospitals each have a file, and the largest one poisons its labels."""

from itertools import pairwise
from pathlib import Path
from tempfile import mkdtemp

from sklearn.datasets import load_breast_cancer

import fedpoison as fp

folder = Path(mkdtemp())
patients = load_breast_cancer(as_frame=True).frame.sample(frac=1, random_state=0)
names = ["central", "north", "east", "south", "west", "coast", "hills"]
for name, (start, stop) in zip(names, pairwise([0, *range(305, 570, 44)]), strict=True):
    patients[start:stop].to_csv(folder / f"{name}.csv", index=False)

clean = fp.Experiment(
    data={"name": "table", "path": folder / "*.csv", "label": "target"},
    model="mlp(width=16)",
    batch=16,
    local={"epochs": 1},
    strategy="fedavg",
    rounds=30,
)
attacked = clean.replace(attack="label-flip", compromised=["central"])
runs = {"clean": clean, "attacked": attacked, "defended": attacked.replace(strategy="cwmed")}
for name, experiment in runs.items():
    metrics = fp.run(experiment).metrics
    worst = metrics["worst_source_accuracy"]
    print(f"{name}: accuracy {metrics['accuracy']:.2f}, and {worst:.2f} at the worst site")
