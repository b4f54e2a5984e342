"""What is trained."""

from fedpoison.models.base import Learner, Model
from fedpoison.models.linear import LinearModel
from fedpoison.models.random_features import RandomFeatures
from fedpoison.models.regression import LinearRegression, LogisticRegression

__all__ = [
    "Learner",
    "LinearModel",
    "LinearRegression",
    "LogisticRegression",
    "Model",
    "RandomFeatures",
]
