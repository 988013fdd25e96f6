"""Train a network: `pipeline` runs the stages, from `initial_weights` through `loop` to `evaluation`."""

from epgnet.surrogate.training.pipeline import train
from epgnet.surrogate.training.recipes import get_default_recipe

__all__ = ["get_default_recipe", "train"]
