"""What is trained."""

from fedpoison.models.base import Model
from fedpoison.models.linear import LinearModel
from fedpoison.models.network import Network
from fedpoison.models.networks import CNN, MLP, CharLSTM, ResNet18
from fedpoison.models.nonconvex import GLM, ReLU, RobustRegression
from fedpoison.models.random_features import RandomFeatures
from fedpoison.models.regression import LinearRegression, LogisticRegression
from fedpoison.models.softmax import SoftmaxRegression

__all__ = [
    "CNN",
    "GLM",
    "MLP",
    "CharLSTM",
    "LinearModel",
    "LinearRegression",
    "LogisticRegression",
    "Model",
    "Network",
    "RandomFeatures",
    "ReLU",
    "ResNet18",
    "RobustRegression",
    "SoftmaxRegression",
]
