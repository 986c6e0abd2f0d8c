"""Losses and penalties. Each is one small file, and no solver names any of them."""

from .elastic_net_penalty import ElasticNetPenalty, elastic_net
from .hinge import Hinge, SquaredHinge
from .insensitive import Insensitive, SquaredInsensitive
from .logistic import Logistic
from .loss import Balance, Loss
from .penalty import Penalty
from .softmax import Softmax
from .squared import Squared

__all__ = [
    "Balance",
    "ElasticNetPenalty",
    "Hinge",
    "Insensitive",
    "Logistic",
    "Loss",
    "Penalty",
    "Softmax",
    "Squared",
    "SquaredHinge",
    "SquaredInsensitive",
    "elastic_net",
]
