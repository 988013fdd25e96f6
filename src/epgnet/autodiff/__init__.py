"""Any simulator as a differentiable function in TensorFlow, PyTorch or JAX.

`simulate_signal` finds the framework of its arguments, and only then imports that framework's adapter. All
three adapters wrap one operation on NumPy arrays.
"""

from epgnet.autodiff.dispatch import simulate_signal

__all__ = ["simulate_signal"]
