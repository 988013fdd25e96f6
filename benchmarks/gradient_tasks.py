"""Tasks that need derivatives of a cost: backpropagation through a simulator, and sequence design."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from problems import (
    DESIGN_TISSUES,
    RELAXATION_NAMES,
    Array,
    TissueArrays,
    build_design_sequence,
    sample_tissues,
    vary_sequence,
)
from simulation_tasks import (
    BLOCHSIM,
    REFERENCE_SIMULATOR,
    SIMULATOR_FACTORIES,
    Workload,
    build_blochsim_task,
    compute_nrmse_percent,
)
from timing import Row, Settings, Task, round_significant

import epgnet
from epgnet import Sequence


def _backpropagate_energy(
    simulate: Callable[[dict[str, Any]], Any], tissues: TissueArrays, device: str
) -> Array:
    """Return the gradient of half the signals' squared norm, (parameters, tissues), by PyTorch."""
    import torch  # optional, and slow to import

    tensors = {
        name: torch.tensor(values, dtype=torch.float32, device=device, requires_grad=True)
        for name, values in tissues.items()
    }
    (simulate(tensors).square().sum() / 2).backward()
    return np.stack([tensor.grad.cpu().numpy() for tensor in tensors.values()])


def _compare_gradient(workload: Workload, gradient: Array) -> Row:
    """Return the error of the checked tissues' `gradient`, for ln T1, ln T2 and B1."""
    scales = [
        values if name in RELAXATION_NAMES else np.ones_like(values)
        for name, values in workload.checked_tissues.items()
    ]
    expected = np.sum(workload.reference[0] * workload.reference[1:], axis=-1)
    return {
        "error_percent": compute_nrmse_percent(gradient * scales, expected),
        "error_kind": "NRMSE of gradient",
        "signal_count": workload.signal_count,
    }


def create_backpropagation_task(workload: Workload, simulator_name: str) -> Task:
    """Return the task of one forward and one backward pass, for every parameter of the workload's tissues."""
    device = workload.settings.device
    if simulator_name == BLOCHSIM:
        return build_blochsim_task(
            workload,
            lambda peer, flips, tissues: _backpropagate_energy(
                partial(peer.simulate_tensor, flips), tissues, device
            ),
            lambda _, gradient, indices: _compare_gradient(workload, gradient[:, indices]),
        )
    simulator = SIMULATOR_FACTORIES[simulator_name](device)
    checked_indices = workload.select_subset(None).checked_indices

    def prepare_call(call_index: int, tissues: TissueArrays = workload.tissues) -> Callable[[], Array]:
        simulate = partial(
            epgnet.autodiff.simulate_signal, vary_sequence(workload.sequence, call_index), simulator
        )
        return partial(_backpropagate_energy, lambda tensors: simulate(**tensors), tissues, device)

    return Task(
        prepare_call,
        lambda gradient: _compare_gradient(workload, gradient[:, checked_indices]),
        prepare_call(0, sample_tissues(workload.tissues, 2)),
    )


def create_design_task(simulator_name: str, settings: Settings) -> Task:
    """Return the paper's design problem. Its error is that of the final train's bounds, by that simulator."""
    simulator = SIMULATOR_FACTORIES[simulator_name](settings.device)
    start = build_design_sequence(settings)
    options = {"generations": 1} if settings.is_rehearsal else {}

    def prepare_call(call_index: int) -> Callable[[], epgnet.Design]:
        sequence = vary_sequence(start, call_index)
        return partial(epgnet.optimize_flips, sequence, simulator, **DESIGN_TISSUES, **options)

    def compute_bounds(sequence: Sequence, scoring_simulator: epgnet.Simulator) -> Array:
        bounds = epgnet.crlb(sequence, scoring_simulator, **DESIGN_TISSUES)
        return np.array([bounds.t1_ms, bounds.t2_ms, bounds.pd])

    def measure_error(design: epgnet.Design) -> Row:
        # `optimize_flips` searches with the unchecked network, so that is the one to score.
        searcher = simulator.unchecked() if isinstance(simulator, epgnet.Surrogate) else simulator
        ratios = compute_bounds(design.sequence, searcher) / compute_bounds(
            design.sequence, REFERENCE_SIMULATOR
        )
        return {
            "error_percent": round_significant(100 * np.abs(ratios - 1).max()),
            "error_kind": "largest error of a bound",
            "objective": round_significant(design.objective),
        }

    return Task(prepare_call, measure_error, partial(prepare_call(0), generations=1))
