"""Losses and penalties. Each is one small file, and no solver names any of them."""

from .elastic_net_penalty import ElasticNetPenalty, elastic_net
from .hinge import Hinge, SquaredHinge
from .insensitive import Insensitive, SquaredInsensitive
from .logistic import Logistic
from .loss import Balance, Loss
from .penalty import Penalty, PenaltyFactors
from .softmax import Softmax
from .squared import Squared
from .tweedie import Gamma, Poisson, Tweedie, tweedie

__all__ = [
    "Balance",
    "ElasticNetPenalty",
    "Gamma",
    "Hinge",
    "Insensitive",
    "Logistic",
    "Loss",
    "Penalty",
    "PenaltyFactors",
    "Poisson",
    "Softmax",
    "Squared",
    "SquaredHinge",
    "SquaredInsensitive",
    "Tweedie",
    "elastic_net",
    "tweedie",
]
