"""Differentiate NumPy code, and train networks of any acyclic shape, on one reverse-mode engine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import losses, optim
from .arrays.dropout import dropout, training_mode
from .arrays.operands import SlowPathWarning
from .arrays.parameter import Parameter, parameter, stop_gradient, tensor
from .arrays.reducing import log_softmax, logsumexp, relu, sigmoid, softmax, softplus
from .arrays.tensor import Tensor
from .compiler.jit import jit
from .compiler.scan import scan
from .core.errors import TrackingError, UnsupportedError
from .core.modes import no_grad
from .network.network import Network
from .training.committee import Committee
from .training.fit import fit
from .training.history import EarlyStopping, History
from .training.importance import importance
from .training.preprocessing import OneOfN, Standardized, Standardizer, accuracy
from .training.selection import cross_validate, fit_by_folds, restarts, select_model
from .transforms.batching import vmap
from .transforms.checkpoint import checkpoint
from .transforms.forward import hessian, hvp, jacobian, jvp
from .transforms.primitive import primitive
from .transforms.reverse import grad, value_and_grad, vjp
