"""Training and test sets: random examples with EPG labels, cached on disk."""

from epgnet.surrogate.data.dataset import Dataset
from epgnet.surrogate.data.generation import generate

__all__ = ["Dataset", "generate"]
