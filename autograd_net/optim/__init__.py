"""Optimizers, learning-rate schedules and weight decay."""

from .adaptive import AdaptiveRate
from .base import BoundOptimizer, Optimizer
from .decay import WeightDecay
from .rules import SGD, Adam, Clipped, Impulse, Momentum
from .schedules import cosine_decay, exponential_decay, inverse_time_decay, step_decay

__all__ = [
    "SGD",
    "Adam",
    "AdaptiveRate",
    "BoundOptimizer",
    "Clipped",
    "Impulse",
    "Momentum",
    "Optimizer",
    "WeightDecay",
    "cosine_decay",
    "exponential_decay",
    "inverse_time_decay",
    "step_decay",
]
