"""Train the networks that ship in the package: `python data/train_shipped.py NAME...`.

All descend from two long runs on the Gaussian pulse, one for each size. Every later stage fine-tunes an
earlier one. Each stage is kept in `build/` and skipped if it is there, and an interrupted one resumes.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import NamedTuple

import epgnet
from epgnet import Pulse, Recipe
from epgnet.surrogate.model import WEIGHTS_DIRECTORY, Model

BUILD_DIRECTORY = Path(__file__).parents[1] / "build"


class TrainingStage(NamedTuple):
    """One call of `epgnet.train`. `parent` is the stage to fine-tune, or a size for random weights."""

    parent: str
    recipe: Recipe
    seed: int = 0


GAUSSIAN_RECIPE = partial(Recipe, signals=24_000)
SINC_RECIPE = partial(Recipe, signals=12_000)
SCRATCH_RECIPE = partial(GAUSSIAN_RECIPE, fine_tune=False, weight_decay=0.003, short_share=0.2)
PREPARED_RECIPE = partial(Recipe, domain="prepared", pulses=280, long_share=0)
TRANSFER_RECIPE = partial(Recipe, domain="transfer", pulses=400, long_share=0.03, test_signals=200)
#: A stage's name starts with its pulse. It ends in a number unless the stage's network ships.
STAGES = {
    "gaussian_paper_1": TrainingStage("paper", SCRATCH_RECIPE(steps=60_000, batch=24, learning_rate=8e-3)),
    "gaussian_paper": TrainingStage(
        "gaussian_paper_1", GAUSSIAN_RECIPE(steps=7000, batch=24, learning_rate=8e-4, cardiac_share=0.2)
    ),
    "sinc_paper_1": TrainingStage(
        "gaussian_paper_1", SINC_RECIPE(steps=17_000, batch=24, learning_rate=2e-3, cardiac_share=0.25)
    ),
    "sinc_paper_2": TrainingStage(
        "sinc_paper_1",
        SINC_RECIPE(steps=12_000, batch=24, learning_rate=1.3e-3, cardiac_share=0.12, derivative_weight=0.15),
    ),
    "sinc_paper": TrainingStage(
        "sinc_paper_2",
        SINC_RECIPE(signals=16_000, steps=20_000, batch=24, learning_rate=1.2e-3, cardiac_share=0.06),
        seed=1,
    ),
    "gaussian_large_1": TrainingStage("large", SCRATCH_RECIPE(steps=30_000, learning_rate=6e-3)),
    "gaussian_large_2": TrainingStage(
        "gaussian_large_1", GAUSSIAN_RECIPE(steps=2400, learning_rate=5e-4, cardiac_share=0.2)
    ),
    "gaussian_large_3": TrainingStage(
        "gaussian_large_2",
        GAUSSIAN_RECIPE(steps=12_000, learning_rate=9e-4, cardiac_share=0.04, derivative_weight=0.7),
        seed=1,
    ),
    "gaussian_large": TrainingStage(
        "gaussian_large_3",
        GAUSSIAN_RECIPE(steps=6000, learning_rate=4e-4, cardiac_share=0.02, derivative_weight=1),
        seed=1,
    ),
    "sinc_large": TrainingStage(
        "gaussian_large_1", SINC_RECIPE(steps=8500, learning_rate=1.3e-3, cardiac_share=0.25)
    ),
    "sinc_prepared_1": TrainingStage(
        "sinc_paper_2", PREPARED_RECIPE(signals=6000, steps=4000, learning_rate=5e-3)
    ),
    "sinc_prepared": TrainingStage(
        "sinc_prepared_1",
        PREPARED_RECIPE(signals=16_000, steps=20_000, learning_rate=4e-3, derivative_weight=0.8),
        seed=1,
    ),
    "gaussian_prepared_1": TrainingStage(
        "sinc_prepared",
        PREPARED_RECIPE(signals=12_000, steps=10_000, learning_rate=2.5e-3, derivative_weight=0.8),
    ),
    "gaussian_prepared": TrainingStage(
        "gaussian_prepared_1",
        PREPARED_RECIPE(signals=24_000, steps=26_000, learning_rate=3e-3, derivative_weight=1),
    ),
    "sinc_transfer_1": TrainingStage(
        "sinc_paper_2", TRANSFER_RECIPE(signals=4000, steps=6000, learning_rate=5e-3)
    ),
    "sinc_transfer": TrainingStage(
        "sinc_transfer_1",
        TRANSFER_RECIPE(signals=10_000, steps=14_000, learning_rate=3e-3, derivative_weight=0.7),
        seed=1,
    ),
    "sinc_transfer_large": TrainingStage(
        "sinc_large",
        TRANSFER_RECIPE(signals=10_000, steps=14_000, learning_rate=3.5e-3, derivative_weight=0.7),
        seed=1,
    ),
}


def train_stage(name: str) -> Path:
    """Train the stage `name` and its ancestors, except those whose files exist, and return its file."""
    parent, recipe, seed = STAGES[name]
    path = BUILD_DIRECTORY / f"{name}.npz"
    if not path.exists():
        parent_path = train_stage(parent) if parent in STAGES else None
        size = "large" if "large" in name else "paper"
        pulse = Pulse.named(name.split("_")[0])
        surrogate = epgnet.train(pulse, path, size, recipe, start=parent_path, seed=seed)
        print(name, surrogate, flush=True)
    return path


def main() -> None:
    """Train the networks that the command line names, and copy them into the package."""
    parser = argparse.ArgumentParser(description=__doc__)
    final_stage_names = [name for name in STAGES if not name[-1].isdigit()]
    parser.add_argument("names", nargs="+", choices=final_stage_names)
    BUILD_DIRECTORY.mkdir(exist_ok=True)
    for name in parser.parse_args().names:
        Model.load(train_stage(name)).save(WEIGHTS_DIRECTORY / f"{name}.npz")


if __name__ == "__main__":
    main()
