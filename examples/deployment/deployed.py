"""Two nodes share 200 honest participants, and a third hosts 5 attackers."""

import fedpoison as fp
from fedpoison.deployment import Deployment

experiment = fp.Experiment(
    data={"name": "linear", "size": 200, "dim": 20},
    model="linear",
    strategy="cwtm",
    attack="antimodel",
    poisons=5,
    rounds=4,
    dtype="float64",
)
deployment = Deployment(experiment, nodes=3)
server = deployment.server_app()
client = deployment.client_app()
