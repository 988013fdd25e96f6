"""A trained network with everything that is stored beside its weights."""

import json
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from epgnet._utils import storage, validation
from epgnet._utils.messages import Message, select_python_or_cli_text
from epgnet._utils.types import PathLike
from epgnet.pulse import Pulse
from epgnet.simulator import OutsideDomain
from epgnet.surrogate.architecture import (
    WEIGHT_ARRAY_COUNT,
    NetworkWeights,
    get_gru_widths,
    list_weight_shapes,
)
from epgnet.surrogate.coarse_epg import get_network_layout
from epgnet.surrogate.domain import Domain, format_epg_remedy

#: The pulses for which the package has a general network.
_GENERAL_MODEL_PULSES = ("gaussian", "sinc")
#: The kinds of residual network, which correct coarse EPG signals, and the pulses that they ship for.
RESIDUAL_MODEL_PULSES = {"prepared": ("gaussian", "sinc"), "transfer": ("sinc",)}
WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")
_FILE_VERSION = 3


@dataclass(frozen=True, eq=False)
class Model:
    """A network for one pulse and one spoiler.

    Attributes:
        weights: Plain arrays, in the order and layout of the Keras layers.
        pulse: The RF pulse that it has learned.
        domain: The sequences and tissues for which it is valid.
        training: The commands that trained it, one to a line, and its errors on test data.

    Raises:
        ValueError: If `weights` are not finite, or their shapes do not match `pulse` and `domain`.
    """

    weights: NetworkWeights
    pulse: Pulse
    domain: Domain
    training: dict[str, Any]

    def __post_init__(self) -> None:
        input_count, term_count = get_network_layout(self.domain)
        widths = get_gru_widths(self.weights)
        expected_shapes = list_weight_shapes(input_count, widths, term_count * self.channel_count)
        shapes = [array.shape for array in self.weights]
        if shapes != expected_shapes:
            raise ValueError(
                f"weights have shapes {shapes}, where three GRUs and a linear layer need {expected_shapes}"
            )
        for array in self.weights:
            validation.check_finite("weights", array)

    @property
    def channel_count(self) -> int:
        """The number of outputs, doubled if they are complex."""
        return self.domain.output_count * count_components(self.pulse)

    @property
    def parameter_count(self) -> int:
        """The number of trained values."""
        return sum(array.size for array in self.weights)

    def get_output_indices(self, derivative_names: tuple[str, ...]) -> list[int]:
        """Return the output indices of the signal and of the derivatives for `derivative_names`."""
        return [0, *(1 + self.domain.derivative_names.index(name) for name in derivative_names)]

    def save(self, path: PathLike) -> None:
        """Write the model to the file `path`, for `Surrogate.load`."""
        weights = {f"weights_{index}": array for index, array in enumerate(self.weights)}
        metadata = {"domain": json.dumps(asdict(self.domain)), "training": json.dumps(self.training)}
        arrays = weights | self.pulse.to_arrays() | metadata
        storage.save_archive(path, "network", arrays, version=_FILE_VERSION)

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        """Read a model.

        Args:
            path: A file that `save` wrote.

        Raises:
            ValueError: If the file is corrupt, or is not a network file.
        """
        with storage.open_archive(path, "network") as arrays:
            domain_fields: dict[str, Any] = {
                name: tuple(value) if isinstance(value, list) else value
                for name, value in json.loads(str(arrays["domain"])).items()
            }
            weights = [
                validation.copy_read_only(arrays[f"weights_{index}"].astype(np.float32))
                for index in range(WEIGHT_ARRAY_COUNT)
            ]
            pulse = Pulse.from_arrays(arrays)
            return cls(weights, pulse, Domain(**domain_fields), json.loads(str(arrays["training"])))


def count_components(pulse: Pulse) -> int:
    """Return the number of channels per output: 1 if `pulse` gives real signals, and 2 if complex ones."""
    return 1 if pulse.is_real else 2


@cache
def load_pretrained_model(pulse: Pulse, size: str, kind: str | None = None) -> Model:
    """Load a network that ships with the package.

    Args:
        pulse: The RF pulse.
        size: `"paper"` or `"large"`. Of the residual networks, only `"transfer"` has both sizes.
        kind: A key of `RESIDUAL_MODEL_PULSES`, or None for a general network.

    Raises:
        OutsideDomain: If no network of this `kind` ships for `pulse`.
    """
    pulse_names = RESIDUAL_MODEL_PULSES[kind] if kind else _GENERAL_MODEL_PULSES
    if pulse.name not in pulse_names:
        raise _create_missing_model_error(pulse, kind, pulse_names)
    variant = kind or size
    if kind == "transfer" and size == "large":
        variant = "transfer_large"
    return Model.load(WEIGHTS_DIRECTORY / f"{pulse.name}_{variant}.npz")


def _create_missing_model_error(
    pulse: Pulse, kind: str | None, pulse_names: tuple[str, ...]
) -> OutsideDomain:
    if kind == "transfer":
        purpose = " for bound_fraction"
        command = select_python_or_cli_text(
            "epgnet.train(sequence, path, recipe='transfer')", "`epgnet train --recipe transfer`"
        )
    else:
        purpose = ""
        command = select_python_or_cli_text("epgnet.train(sequence, path)", "`epgnet train`")
    supported = " or ".join(f"Pulse.{name}()" for name in pulse_names)
    problem = f"pulse = {pulse!r} has no shipped network{purpose}, which takes {supported}. "
    return OutsideDomain(Message(problem, "Train one with ", command, ", or ", format_epg_remedy()))
