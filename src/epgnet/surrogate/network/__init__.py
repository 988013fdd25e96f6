"""The network as a Keras model, for any backend, with its loss and optimiser. Importing this loads Keras."""

from epgnet.surrogate.network.keras_model import Network, has_gpu

__all__ = ["Network", "has_gpu"]
