"""The ways to run a case, by name. A peer gives several contenders, of which the best counts."""

from bench.own_steps.in_jax import jax_finalists
from bench.own_steps.in_pynet import Fit, Function, Undecorated
from bench.own_steps.in_torch import torch_finalists

OURS = {"fit": Fit, "function": Function, "undecorated": Undecorated}
PEERS = {"torch": torch_finalists, "jax": jax_finalists}
