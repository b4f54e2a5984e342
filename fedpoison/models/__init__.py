"""What is trained."""

from fedpoison.models.base import Model
from fedpoison.models.linear.base import LinearModel
from fedpoison.models.linear.nonconvex import GLM, ReLU, RobustRegression
from fedpoison.models.linear.random_features import RandomFeatures
from fedpoison.models.linear.regression import LinearRegression, LogisticRegression
from fedpoison.models.linear.softmax import SoftmaxRegression
from fedpoison.models.modules.network import Network
from fedpoison.models.modules.networks import CNN, MLP, CharLSTM, ResNet18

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
