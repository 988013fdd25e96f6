"""The surrogate simulator."""

from collections.abc import Hashable
from copy import copy

import numpy as np
from numpy.typing import ArrayLike

from epgnet._compiler import cuda
from epgnet._utils import validation
from epgnet._utils.messages import Message
from epgnet._utils.types import Array, PathLike
from epgnet.epg.adjoint import Adjoint
from epgnet.pulse import Pulse
from epgnet.request import build_request
from epgnet.sequence import SEQUENCE_EXAMPLE, Sequence
from epgnet.simulator import Derivatives, OutsideDomain, Pullback, Sequences, Signals, simulate_stacked
from epgnet.surrogate.architecture import WIDTHS_BY_SIZE
from epgnet.surrogate.domain import format_epg_remedy, is_prepared_scan, needs_bound_pool
from epgnet.surrogate.gradient import predict_with_pullback
from epgnet.surrogate.inference import predict_outputs
from epgnet.surrogate.model import RESIDUAL_MODEL_PULSES, Model, load_pretrained_model
from epgnet.surrogate.projection import project_signals_on_gpu
from epgnet.surrogate.validation import check_accuracy
from epgnet.tissues import Tissues


class Surrogate:
    """Three stacked GRUs that predict EPG signals and their derivatives, at a fixed cost per pulse.

    It uses the shipped weights for each sequence's pulse, and raises `OutsideDomain` for a request outside
    their domain. It then compares each result with EPG on some of its tissues, and raises that error too
    if the difference is too large.

    Args:
        size: `"paper"` (16,407 parameters) or `"large"` (more accurate, and about three times slower).
            Tissues with a bound pool have a network of each size, and prepared scans one small one.
        device: `"cpu"` for every core, `"cuda"` for an NVIDIA GPU, or `"auto"` for a GPU if one works
            and the job is large enough to gain from it.
        progress: Show a progress bar for work that takes over two seconds.

    Raises:
        ValueError: If `size` or `device` is not valid, or `device` is `"cuda"` and no GPU works.
    """

    def __init__(self, size: str = "paper", device: str = "auto", *, progress: bool = True) -> None:
        self._size = validation.check_choice("size", size, tuple(WIDTHS_BY_SIZE))
        self.progress = progress
        self.device = cuda.check_device(device)
        self._custom_model: Model | None = None
        self._is_checked = True

    @classmethod
    def load(cls, path: PathLike, device: str = "auto", *, progress: bool = True) -> "Surrogate":
        """Load a network in place of the shipped ones.

        Args:
            path: A file that `epgnet.train` wrote.
            device: `"cpu"`, `"cuda"` or `"auto"`, as for `Surrogate`.
            progress: Show a progress bar for work that takes over two seconds.

        Returns:
            A surrogate for the pulse and the domain of that network.

        Raises:
            ValueError: If the file is corrupt or is not a network file, or `device` does not work.
        """
        surrogate = cls(device=device, progress=progress)
        surrogate._custom_model = Model.load(path)
        return surrogate

    def simulate_projected(
        self, sequence: Sequence, tissues: Tissues, derivative_names: tuple[str, ...], projection: Array
    ) -> Array:
        """Simulate as `ProjectingSimulator` describes. Derivatives are always projected on the host."""
        if not derivative_names:
            model = self._select_model(sequence, _select_model_kind(sequence, tissues, ()), tissues, ())
            model.domain.check_flips([sequence], tissues)
            products = project_signals_on_gpu(
                model,
                sequence,
                tissues,
                projection,
                device=self.device,
                is_checked=self._is_checked,
                progress=self.progress,
            )
            if products is not None:
                return products
        # After a failed probe, this repeats the check at full length, and raises its exception.
        return simulate_stacked(self, sequence, tissues, derivative_names) @ projection

    def unchecked(self) -> "Surrogate":
        """Return a copy that skips the EPG accuracy check. The domain is still checked.

        Its results can exceed the error limits without an exception. Use it to measure the network's
        errors, and in searches whose result EPG scores.

        Returns:
            A surrogate with the same networks and settings.
        """
        surrogate = copy(self)
        surrogate._is_checked = False
        return surrogate

    def model(self, pulse: Pulse, kind: str | None = None) -> Model:
        """Return the network for a pulse.

        Args:
            pulse: The RF pulse.
            kind: `"prepared"` for the shipped network for prepared scans, `"transfer"` for the one for
                magnetisation transfer, or None for the general one. A loaded network ignores it.

        Returns:
            The network's `weights`, `pulse` and `domain`, and in `training` its command and test errors.

        Raises:
            ValueError: If `kind` is not valid, or there is no network for `pulse`.
        """
        if self._custom_model is None:
            if kind:
                validation.check_choice("kind", kind, tuple(RESIDUAL_MODEL_PULSES))
            return load_pretrained_model(pulse, self._size, kind)
        if pulse != self._custom_model.pulse:
            raise ValueError(
                Message(
                    f"pulse = {pulse!r} differs from the one that this network learned, ",
                    f"{self._custom_model.pulse!r}. ",
                    format_epg_remedy(),
                )
            )
        return self._custom_model

    def simulate(
        self,
        sequence: Sequences,
        t1_ms: ArrayLike,
        t2_ms: ArrayLike,
        b1: ArrayLike = 1.0,
        derivatives: Derivatives = False,
        **others: ArrayLike,
    ) -> Signals:
        """Predict the signals of one sequence or a list of them.

        Args:
            sequence: A sequence, or a list of sequences with equally many samples.
            t1_ms: The tissues' T1. It broadcasts with `t2_ms`, `b1` and `others`.
            t2_ms: Their T2.
            b1: The factor on every flip angle.
            derivatives: True for T1 and T2, or names among `"t1_ms"`, `"t2_ms"` and `"bound_fraction"`.
            **others: A bound pool's `bound_fraction`, `exchange_per_s` and `bound_t1_ms`.

        Returns:
            The signal in units of M0 and the requested derivatives, each (..., samples). A list of
            sequences adds a first axis.

        Raises:
            OutsideDomain: If the request is outside the network's domain, or its result fails the check
                against EPG.
            ValueError: If an argument is not valid.
        """
        sequences, tissues, out, signals, derivative_names = build_request(
            sequence, t1_ms, t2_ms, b1, derivatives, **others
        )
        self._fill_outputs(out, sequences, tissues, derivative_names)
        return signals

    def differentiate(
        self,
        sequence: Sequence,
        t1_ms: ArrayLike,
        t2_ms: ArrayLike,
        b1: ArrayLike = 1.0,
        derivatives: Derivatives = True,
        **others: ArrayLike,
    ) -> tuple[Signals, Pullback]:
        """Simulate with derivatives, and return a function that gives gradients for the flip angles.

        The network was not trained on that gradient, and its own can have an error of 30%. So the gradient
        comes from EPG, unless this is an `unchecked()` copy, which backpropagates through the network.

        Args:
            sequence: One sequence, with no preparations other than ideal inversions.
            t1_ms: The tissues' T1. It broadcasts with `t2_ms` and `b1`.
            t2_ms: Their T2.
            b1: The factor on every flip angle.
            derivatives: True for T1 and T2, False for neither, or their names.
            **others: Further parameters, which must have no effect: there is no bound pool.

        Returns:
            The signals, as from `simulate`, and the pullback. That function takes the gradient of any cost
            with respect to the outputs, as `Signals` or as one array for the signal. It returns the cost's
            gradient with respect to `flip_deg`, (pulses,).

        Raises:
            OutsideDomain: If the request is outside the general network's domain, or its result fails the
                check against EPG.
            ValueError: If an argument is not valid, or there are no tissues.
        """
        validation.check_type("sequence", sequence, Sequence, SEQUENCE_EXAMPLE)
        sequences, tissues, out, signals, derivative_names = build_request(
            sequence, t1_ms, t2_ms, b1, derivatives, **others
        )
        model = self._select_model(sequence, None, tissues, derivative_names)
        if model.domain.preparations:
            problem = "A network for prepared scans or a bound pool gives no gradient for flip_deg. "
            raise OutsideDomain(Message(problem, format_epg_remedy()))
        model.domain.check_flips([sequence], tissues)
        if not self._is_checked:
            output_indices = model.get_output_indices(derivative_names)
            return signals, predict_with_pullback(out[0], model, sequence, tissues, output_indices, signals)
        if not tissues.size:
            raise ValueError("t1_ms, t2_ms and b1 give 0 tissues. Differentiate at least one.")
        self._fill_outputs(out, sequences, tissues, derivative_names)
        return signals, Adjoint.from_sequence(sequence, tissues).build_pullback(sequence, tissues, signals)

    def _fill_outputs(
        self, out: Array, sequences: tuple[Sequence, ...], tissues: Tissues, derivative_names: tuple[str, ...]
    ) -> None:
        """Fill `out` (sequences, outputs, tissues, samples), and check it unless this copy is unchecked."""
        for model, batch in self._group_sequences(sequences, tissues, derivative_names):
            model.domain.check_flips(list(batch.values()), tissues)
            output_indices = model.get_output_indices(derivative_names)
            network_outputs = _allocate_outputs(out, output_indices)
            predict_outputs(network_outputs, model, batch, tissues, self.progress, self.device)
            if network_outputs is not out:
                out[list(batch)] = network_outputs[np.ix_(list(batch), output_indices)]
            if self._is_checked:
                check_accuracy(model, batch, tissues, derivative_names, out)

    def _group_sequences(
        self, sequences: tuple[Sequence, ...], tissues: Tissues, derivative_names: tuple[str, ...]
    ) -> list[tuple[Model, dict[int, Sequence]]]:
        """Return batches `{index: sequence}` that share a network and an event layout, with that network."""
        models: dict[Hashable, Model] = {}
        batches: dict[Hashable, tuple[Model, dict[int, Sequence]]] = {}
        for index, sequence in enumerate(sequences):
            timing_key = _build_timing_key(sequence)
            if timing_key not in models:
                kind = _select_model_kind(sequence, tissues, derivative_names)
                models[timing_key] = self._select_model(sequence, kind, tissues, derivative_names)
            model = models[timing_key]
            batch_key = (model, sequence.sampled.tobytes(), *sequence.preparations)
            _, batch = batches.setdefault(batch_key, (model, {}))
            batch[index] = sequence
        return list(batches.values())

    def _select_model(
        self, sequence: Sequence, kind: str | None, tissues: Tissues, derivative_names: tuple[str, ...]
    ) -> Model:
        """Return the network for `sequence`, after checking all but the flip angles against its domain."""
        model = self.model(sequence.pulse, kind)
        model.domain.check_tissues(tissues, derivative_names)
        model.domain.check_timing(sequence)
        return model

    def __repr__(self) -> str:
        suffix = "" if self._is_checked else ".unchecked()"
        model = self._custom_model
        if model is None:
            device = "" if self.device == "auto" else f", device={self.device!r}"
            return f"Surrogate(size={self._size!r}{device}){suffix}"
        lines = [f"Surrogate{suffix} of {model.parameter_count:,} parameters for {model.pulse!r}"]
        for domain_name, errors in model.training.get("errors", {}).items():
            lines.append(
                f"  test NRMSE, {domain_name} domain: signal {errors['signal']['nrmse']:.2f}%, "
                f"derivatives {errors['derivatives']['nrmse']:.2f}%"
            )
        return "\n".join(lines)


def _select_model_kind(sequence: Sequence, tissues: Tissues, derivative_names: tuple[str, ...]) -> str | None:
    """Return the `kind` of shipped network for a request, or None for the general one."""
    if needs_bound_pool(tissues, derivative_names):
        return "transfer"
    return "prepared" if is_prepared_scan(sequence) else None


def _build_timing_key(sequence: Sequence) -> Hashable:
    """Return everything in `sequence` on which the choice of network and `check_timing` depend."""
    return (
        sequence.pulse,
        sequence.tr_ms.tobytes(),
        sequence.extras,
        sequence.spoiler_cycles_per_slice,
        sequence.phase_steps_deg.any(),
        *sequence.preparations.items(),
    )


def _allocate_outputs(out: Array, output_indices: list[int]) -> Array:
    """Return an array for the network's outputs up to the last of `output_indices`: `out`, if it has all."""
    output_count = output_indices[-1] + 1
    if len(output_indices) == output_count:
        return out
    return np.empty((len(out), output_count, *out.shape[2:]), out.dtype)
