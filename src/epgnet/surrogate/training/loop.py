"""The training loop: its datasets, its batches and its checkpoints."""

import hashlib
import math
import time
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from epgnet._compiler.jit import create_progress_bar
from epgnet._utils import storage
from epgnet._utils.types import Array, Float32Array
from epgnet.pulse import Pulse
from epgnet.surrogate.architecture import NetworkWeights
from epgnet.surrogate.data import Dataset, generate
from epgnet.surrogate.domain import Domain
from epgnet.surrogate.encoding import InputBlock
from epgnet.surrogate.training.recipes import Recipe

#: The most training time that an interrupt loses. Each checkpoint costs the writing of one file.
CHECKPOINT_INTERVAL_SECONDS = 15.0
#: Long examples, which keep errors from accumulating, have this many times the recipe's pulses.
_LONG_LENGTH_FACTOR = 3
#: Short and cardiac examples have the recipe's pulses divided by this, so their steps are faster.
_SHORT_LENGTH_DIVISOR = 4
#: The long and the cardiac set have the recipe's signals divided by these, as fewer steps use them.
_LONG_SET_DIVISOR = 80
_CARDIAC_SET_DIVISOR = 3


class _TrainingSets(NamedTuple):
    """The examples of a run. A set that the recipe does not use is an alias of `main`."""

    main: Dataset
    long: Dataset
    cardiac: Dataset


def fit_weights(
    initial_weights: NetworkWeights,
    pulse: Pulse,
    recipe: Recipe,
    domain: Domain,
    seed: int,
    checkpoint_path: Path,
    progress: bool,
) -> NetworkWeights:
    """Run the steps of a recipe, or those that remain after a checkpoint.

    Args:
        initial_weights: The weights before the first step.
        pulse: The RF pulse to learn.
        recipe: The settings.
        domain: The network's domain.
        seed: Selects the examples and their order.
        checkpoint_path: The file to resume from if it exists, and to write at intervals.
        progress: Show progress bars.

    Returns:
        The weights after the last step.

    Raises:
        ValueError: If the checkpoint belongs to a run with other arguments, or the loss is not finite.
    """
    run_id = _compute_run_id(initial_weights, pulse, recipe, domain, seed)
    checkpoint = _load_checkpoint(checkpoint_path, run_id)
    training_sets = _generate_training_sets(pulse, recipe, domain, seed, progress)

    from epgnet.surrogate.training.trainer import Trainer

    trainer = Trainer(initial_weights, recipe, domain)
    first_step = 0
    if checkpoint:
        trainer.restore_state(checkpoint)
        first_step = int(checkpoint["steps"])
    last_save_time = time.monotonic()
    losses = []
    with create_progress_bar("Training", recipe.steps, "step", progress, initial=first_step) as progress_bar:
        for step in range(first_step, recipe.steps):
            loss = trainer.update_weights(*_draw_batch(training_sets, recipe, seed, step))
            if not np.isfinite(loss):
                raise ValueError(
                    f"learning_rate = {recipe.learning_rate:g} diverged at step {step}. Lower it."
                )
            losses.append(loss)
            progress_bar.update()
            if time.monotonic() - last_save_time >= CHECKPOINT_INTERVAL_SECONDS or step + 1 == recipe.steps:
                arrays = {**trainer.state, "run": run_id, "steps": step + 1}
                storage.save_archive(checkpoint_path, "checkpoint", arrays)
                progress_bar.set_postfix(loss=np.mean(losses), refresh=False)
                last_save_time = time.monotonic()
                losses = []
    return trainer.weights


def _compute_run_id(
    initial_weights: NetworkWeights, pulse: Pulse, recipe: Recipe, domain: Domain, seed: int
) -> str:
    """Return a hash of everything that determines a run. Checkpoints store it."""
    settings = f"{asdict(recipe)} {seed} {pulse!r} {domain}".encode()
    values = b"".join(array.tobytes() for array in (pulse.samples, *initial_weights))
    return hashlib.sha256(settings + values).hexdigest()


def _load_checkpoint(path: Path, run_id: str) -> dict[str, Array] | None:
    """Return the arrays of the checkpoint at `path`, or None if there is no such file."""
    if not path.exists():
        return None
    with storage.open_archive(path, "checkpoint") as arrays:
        checkpoint = dict(arrays)
    if checkpoint["run"] != run_id:
        raise ValueError(
            f"path has an unfinished run with other arguments, {str(path)!r}. "
            "Repeat those arguments, choose another path, or delete that file."
        )
    return checkpoint


def _generate_training_sets(
    pulse: Pulse, recipe: Recipe, domain: Domain, seed: int, progress: bool
) -> _TrainingSets:
    def generate_set(signal_count: int, domain_name: str, pulse_count: int) -> Dataset:
        return generate(
            pulse,
            signal_count,
            domain=domain_name,
            pulses=pulse_count,
            seed=seed,
            progress=progress,
            spoiler_cycles_per_slice=domain.spoiler_cycles_per_slice,
        )

    main_set = generate_set(recipe.signals, recipe.domain, recipe.pulses)
    long_set = main_set
    if recipe.long_share:
        signal_count = max(recipe.batch, recipe.signals // _LONG_SET_DIVISOR)
        long_set = generate_set(signal_count, recipe.domain, _LONG_LENGTH_FACTOR * recipe.pulses)
    cardiac_set = main_set
    if recipe.cardiac_share:
        cardiac_set = generate_set(
            math.ceil(recipe.signals / _CARDIAC_SET_DIVISOR),
            recipe.domain if domain.preparations else "cardiac",
            math.ceil(recipe.pulses / _SHORT_LENGTH_DIVISOR),
        )
    return _TrainingSets(main_set, long_set, cardiac_set)


def _draw_batch(
    training_sets: _TrainingSets, recipe: Recipe, seed: int, step: int
) -> tuple[InputBlock, Float32Array]:
    """Return the inputs and labels of a step. They depend only on `seed` and `step`, so a run can resume."""
    rng = np.random.default_rng([seed, step])
    selector = rng.random()
    dataset = training_sets.main
    event_count = None
    if step < recipe.short_share * recipe.steps:
        event_count = recipe.pulses // _SHORT_LENGTH_DIVISOR + 2  # an inversion, and at least one pulse
    elif selector < recipe.long_share:
        dataset = training_sets.long
    elif selector >= 1 - recipe.cardiac_share:
        dataset = training_sets.cardiac
    example_indices = rng.integers(len(dataset), size=recipe.batch)
    return dataset.block(example_indices, event_count), dataset.labels[example_indices, :event_count]
