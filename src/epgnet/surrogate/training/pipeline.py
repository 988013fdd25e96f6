"""Train a network for a pulse in one call."""

from dataclasses import replace
from pathlib import Path

from epgnet._utils import storage, validation
from epgnet._utils.types import PathLike
from epgnet.pulse import Pulse
from epgnet.sequence import Sequence
from epgnet.surrogate.architecture import GRU_COUNT, MAX_WIDTH, WIDTHS_BY_SIZE
from epgnet.surrogate.data.generation import MAX_SEED, generate
from epgnet.surrogate.domain import Domain
from epgnet.surrogate.model import Model
from epgnet.surrogate.simulator import Surrogate
from epgnet.surrogate.training.evaluation import ErrorSummary, SquaredErrors
from epgnet.surrogate.training.initial_weights import create_initial_weights
from epgnet.surrogate.training.loop import fit_weights
from epgnet.surrogate.training.recipes import Recipe, get_default_recipe


def train(
    pulse: Pulse | Sequence,
    path: PathLike,
    size: str | int = "paper",
    recipe: str | Recipe | None = None,
    *,
    start: PathLike | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Surrogate:
    """Simulate examples, train a network on them, test it, and save it for `Surrogate.load`.

    If the call is interrupted, repeat it. It resumes from `<path>.checkpoint.npz` and the cached
    examples, and ends with the weights of an uninterrupted run.

    Args:
        pulse: The RF pulse to learn, or a sequence whose pulse and spoiler to learn.
        path: The file to write.
        size: `"paper"`, `"large"`, or the width of the three GRUs, up to 256.
        recipe: `"fine_tune"`, `"prepared"`, `"transfer"`, `"scratch"`, `"paper"` or a `Recipe`. The
            default is to fine-tune, unless no trained weights have this size; for a prepared scan it
            is `"prepared"`.
        start: A network file to fine-tune, instead of the shipped one with the nearest pulse.
        seed: Selects the examples, their order and any random weights.
        progress: Show progress bars.

    Returns:
        The trained surrogate. Print it to see its test errors.

    Raises:
        ValueError: If an argument is not valid, a sequence is outside the recipe's domain, the checkpoint
            belongs to a run with other arguments, or the loss diverges.
    """
    source = pulse
    spoiler_cycles = None
    if isinstance(pulse, Sequence):
        spoiler_cycles = pulse.spoiler_cycles_per_slice
        pulse = pulse.pulse
    validation.check_type("pulse", pulse, Pulse, "Pulse.sinc()")
    output_path = storage.check_writable(path)
    seed = validation.check_integer("seed", seed, 0, MAX_SEED)
    widths = _resolve_widths(size)
    recipe, parent = _resolve_recipe_and_parent(recipe, source, size, start)
    domain = Domain.from_name(recipe.domain, pulse, spoiler_cycles)
    if isinstance(source, Sequence):
        domain.check_timing(source)
    if domain.pool_parameters and not pulse.duration_ms:
        raise ValueError(
            f"pulse = {pulse!r} has no finite power, so it cannot saturate a bound pool. "
            "Use a pulse with a duration."
        )
    if start and not recipe.fine_tune:
        raise ValueError(f"start = {str(start)!r} needs a recipe that fine-tunes. Use 'fine_tune'.")
    initial_weights = create_initial_weights(pulse, widths, recipe, domain, parent, seed)

    start_argument = f", start={Path(start).name!r}" if start else ""
    arguments = f"{pulse!r}, {output_path.name!r}, {size!r}, {recipe!r}{start_argument}, seed={seed}"
    history = _format_command_history(arguments, spoiler_cycles, parent)
    checkpoint_path = output_path.with_name(f"{output_path.name}.checkpoint.npz")
    weights = fit_weights(initial_weights, pulse, recipe, domain, seed, checkpoint_path, progress)
    model = Model(weights, pulse, domain, {"command": history})
    errors = _measure_test_errors(model, recipe, seed, progress)
    replace(model, training=model.training | {"errors": errors}).save(output_path)
    checkpoint_path.unlink(missing_ok=True)
    return Surrogate.load(output_path)


def _resolve_widths(size: str | int) -> tuple[int, ...]:
    if isinstance(size, str):
        return WIDTHS_BY_SIZE[validation.check_choice("size", size, tuple(WIDTHS_BY_SIZE))]
    return (validation.check_integer("size", size, 1, MAX_WIDTH),) * GRU_COUNT


def _resolve_recipe_and_parent(
    recipe: str | Recipe | None, source: Pulse | Sequence, size: str | int, start: PathLike | None
) -> tuple[Recipe, Model | None]:
    """Return the recipe, and the network in the file `start` if the recipe fine-tunes it."""
    if recipe is None:
        parent = Model.load(start) if start else None
        return get_default_recipe(source, size, parent), parent
    if not isinstance(recipe, Recipe):
        recipe = Recipe.preset(recipe)
    return recipe, Model.load(start) if start and recipe.fine_tune else None


def _format_command_history(arguments: str, spoiler_cycles: float | None, parent: Model | None) -> str:
    """Return the commands that trained `parent`, then a line for the call of `train` with `arguments`."""
    command = f"epgnet.train({arguments})"
    if spoiler_cycles is not None:
        command += f"  # with spoiler_cycles_per_slice={spoiler_cycles:g}"
    return f"{parent.training['command']}\n{command}" if parent else command


def _measure_test_errors(model: Model, recipe: Recipe, seed: int, progress: bool) -> dict[str, ErrorSummary]:
    """Return the errors on the recipe's domain by its name. A general network also gets the paper's."""
    domain_names = ["paper", "wide"] if recipe.domain == "wide" else [recipe.domain]
    errors = {}
    for name in domain_names:
        test_set = generate(
            model.pulse,
            recipe.test_signals,
            split="test",
            domain=name,
            pulses=recipe.pulses,
            seed=seed,
            progress=progress,
            spoiler_cycles_per_slice=model.domain.spoiler_cycles_per_slice,
        )
        errors[name] = SquaredErrors.from_dataset(model, test_set).compute_summary()
    return errors
