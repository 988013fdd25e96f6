"""The SOAP optimiser (Vyas et al., 2024), for any Keras backend."""

from typing import Any

import keras
from keras import KerasTensor, ops
from keras.optimizers.schedules import LearningRateSchedule

#: Keeps the update finite where the second moment is zero.
_EPSILON = 1e-12
#: Limits each element of the normalised update. After the basis changes, the second moment can be too small.
_MAX_NORMALIZED_UPDATE = 3
#: Keep the orthogonal iteration defined for a covariance that is zero, or singular.
_MIN_COVARIANCE_SCALE = 1e-30
_COVARIANCE_RIDGE = 1e-6


class SOAP(keras.optimizers.Optimizer):
    """Adam in the eigenbasis of each weight matrix's row and column gradient covariances.

    Args:
        learning_rate: A rate or a schedule.
        beta_1: The decay of the first moment.
        beta_2: The decay of the second moment and of the covariances.
        refresh_interval: The number of updates between steps of orthogonal iteration on the bases. During
            the first two intervals, every update takes a step.
        **kwargs: The options of every Keras optimiser.
    """

    def __init__(
        self,
        learning_rate: float | LearningRateSchedule = 1e-2,
        beta_1: float = 0.9,
        beta_2: float = 0.99,
        refresh_interval: int = 5,
        **kwargs: object,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.refresh_interval = refresh_interval

    def build(self, variables: list[keras.Variable]) -> None:
        """Create two moments, two covariances and two bases for each of `variables`."""
        if self.built:
            return
        super().build(variables)
        self._state = []
        for variable in variables:
            shape = (1, *variable.shape)[-2:]  # a vector is a matrix of one row
            moments = [self.add_variable(shape) for _ in range(2)]
            covariances = [self.add_variable((size, size)) for size in shape]
            bases = [self.add_variable((size, size), "identity") for size in shape]
            self._state.append((*moments, *covariances, *bases))

    def update_step(
        self, gradient: KerasTensor, variable: keras.Variable, learning_rate: KerasTensor
    ) -> None:
        """Update `variable` and its state from `gradient`, at `learning_rate`."""
        state = self._state[self._get_variable_index(variable)]
        first_moment, second_moment, row_covariance, column_covariance, row_basis, column_basis = state
        # A recurrent network's gradient can overflow on a rare batch. That batch is skipped.
        gradient = ops.reshape(ops.where(ops.isfinite(gradient), gradient, 0.0), first_moment.shape)
        step = ops.cast(self.iterations + 1, "float32")

        def rotate_to_eigenbasis(matrix: KerasTensor) -> KerasTensor:
            return ops.matmul(ops.matmul(ops.transpose(row_basis), matrix), column_basis)

        self.assign_add(first_moment, (gradient - first_moment) * (1 - self.beta_1))
        squared_gradient = ops.square(rotate_to_eigenbasis(gradient))
        self.assign_add(second_moment, (squared_gradient - second_moment) * (1 - self.beta_2))
        rate = learning_rate * ops.sqrt(1 - ops.power(self.beta_2, step)) / (1 - ops.power(self.beta_1, step))
        update = rotate_to_eigenbasis(first_moment) / (ops.sqrt(second_moment) + _EPSILON)
        update = ops.clip(update, -_MAX_NORMALIZED_UPDATE, _MAX_NORMALIZED_UPDATE) * rate
        update = ops.matmul(ops.matmul(row_basis, update), ops.transpose(column_basis))
        self.assign_sub(variable, ops.reshape(update, variable.shape))

        is_refresh_step = ops.logical_or(
            step < 2 * self.refresh_interval, ops.equal(self.iterations % self.refresh_interval, 0)
        )
        self._update_basis(row_basis, row_covariance, gradient, is_refresh_step)
        self._update_basis(column_basis, column_covariance, ops.transpose(gradient), is_refresh_step)

    def _update_basis(
        self,
        basis: keras.Variable,
        covariance: keras.Variable,
        gradient: KerasTensor,
        is_refresh_step: KerasTensor,
    ) -> None:
        """Add the rows of `gradient` to `covariance`, and on a refresh step iterate `basis` towards it."""
        outer_product = ops.matmul(gradient, ops.transpose(gradient))
        self.assign_add(covariance, (outer_product - covariance) * (1 - self.beta_2))
        basis_value = ops.convert_to_tensor(basis)
        covariance_value = ops.convert_to_tensor(covariance)

        def iterate_basis() -> KerasTensor:
            scaled = covariance_value / (ops.max(covariance_value) + _MIN_COVARIANCE_SCALE)
            return ops.qr(ops.matmul(scaled, basis_value) + _COVARIANCE_RIDGE * basis_value)[0]

        self.assign(basis, ops.cond(is_refresh_step, iterate_basis, lambda: basis_value))

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        config = {"beta_1": self.beta_1, "beta_2": self.beta_2, "refresh_interval": self.refresh_interval}
        return super().get_config() | config
