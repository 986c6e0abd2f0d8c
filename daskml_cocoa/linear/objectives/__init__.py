"""Losses and penalties. Solvers see them through `Loss` and `Penalty`."""

from typing import TYPE_CHECKING

from daskml_cocoa._lazy import exports

if TYPE_CHECKING:
    from .elastic_net_penalty import ElasticNetPenalty, elastic_net
    from .hinge import Hinge, SquaredHinge
    from .insensitive import Insensitive, SquaredInsensitive
    from .logistic import Logistic
    from .loss import Balance, Loss
    from .penalty import Penalty, PenaltyFactors
    from .softmax import Softmax
    from .squared import Squared
    from .tweedie import Gamma, Poisson, Tweedie
else:
    __getattr__, __dir__ = exports(__name__)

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
]
