"""The honest model of a table, and a rate at which to train it."""

import numpy as np
import torch
from scipy.optimize import minimize

from fedpoison.models import LinearModel


def fit(
    model: LinearModel, features: np.ndarray, labels: np.ndarray, outputs: int = 1
) -> np.ndarray:
    """With a ridge of 1/n on columns of unit size, since separable classes have no minimum."""
    scales = np.sqrt(np.einsum("ij,ij->j", features, features) / len(features))
    scales[scales == 0] = 1
    truth = torch.from_numpy(labels)

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        scores = torch.from_numpy(features @ (scaled.reshape(outputs, -1) / scales).T)
        slope = (model.residuals(scores, truth).numpy().T @ features / scales).ravel()
        return float(model.losses(scores, truth).sum()) + scaled @ scaled / 2, slope + scaled

    options = {"ftol": 1e-15, "gtol": 1e-9, "maxiter": 2000}
    start = np.zeros(outputs * len(scales))
    found = minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
    return found / np.tile(scales, outputs)


def stable_rate(model: LinearModel, features: np.ndarray) -> float:
    """One over the mean loss's largest curvature, which power iteration finds."""
    vector = np.random.default_rng(0).standard_normal(features.shape[1])
    for _ in range(20):
        vector = features @ (vector / (np.linalg.norm(vector) or 1)) @ features / len(features)
    flatness = {"logistic": 4, "softmax": 2}.get(model.title, 1)
    return flatness / float(np.linalg.norm(vector) or 1)
