"""Train a network for an RF pulse."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

import epgnet
from epgnet._utils.messages import rename_options
from epgnet.cli.common import check_archive_output, get_set_options, print_status
from epgnet.cli.schedule import add_pulse_shape_options

USAGE = "pulse -o FILE [options]"
EXAMPLES = ("scan.seq -o network.npz", "waveform.txt --pulse-duration-ms 2 --time-bandwidth 6 -o network.npz")
_RECIPE_NAMES = ("fine_tune", "prepared", "transfer", "scratch", "paper")


def add_options(parser: ArgumentParser) -> None:
    """Add the options of `epgnet train` to `parser`."""
    add_option = parser.add_argument
    add_option(
        "source", metavar="pulse", help="a .seq file, a dictionary, a table from epgnet, or a waveform"
    )
    add_option("-o", "--output", required=True, metavar="FILE", help="the .npz file to write")
    add_pulse_shape_options(parser)
    add_option(
        "--size", type=_parse_size, default="paper", help="paper (default), large, or the width of the GRUs"
    )
    add_option("--recipe", choices=_RECIPE_NAMES, help="default: fine_tune, or prepared for a prepared scan")
    add_option("--start", metavar="FILE", help="a network to fine-tune, instead of a shipped one")
    add_option("--seed", type=int, default=0, metavar="N")
    group = parser.add_argument_group("changes to the recipe")
    group.add_argument("--steps", type=int, metavar="N", help="weight updates")
    group.add_argument("--signals", type=int, metavar="N", help="training examples")
    group.add_argument("--test-signals", type=int, metavar="N", help="test examples")
    group.add_argument("--pulses", type=int, metavar="N", help="the length of the examples")


def run_command(options: Namespace) -> None:
    """Train a network for the pulse in a file, and for a Pulseq file's spoiler and preparations too."""
    from epgnet.files import pulseq
    from epgnet.files.paths import check_existing_file

    check_archive_output(options, f"{options.output}.checkpoint.npz")
    with rename_options(duration_ms="pulse_duration_ms"):
        pulse = epgnet.files.read_pulse(options.source, options.pulse_duration_ms, options.time_bandwidth)
    source: epgnet.Pulse | epgnet.Sequence = pulse
    source_path = Path(options.source).expanduser()
    if source_path.is_file() and pulseq.is_pulseq(source_path):
        source = pulseq.read_nominal_sequence(source_path).replace(pulse=pulse)
    start_path = options.start and check_existing_file(options.start)
    recipe = _choose_recipe(options, source, start_path)

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # hides TensorFlow's start-up messages
    print_status(f"Training for {pulse!r}...")
    network = epgnet.train(source, options.output, options.size, recipe, start=start_path, seed=options.seed)
    print_status(f"{network}\nWrote {options.output}")


def _parse_size(text: str) -> int | str:
    """Parse `--size`: a width, or the name of a size."""
    return int(text) if text.isdecimal() else text


def _choose_recipe(
    options: Namespace, source: epgnet.Pulse | epgnet.Sequence, start_path: Path | None
) -> epgnet.Recipe | str | None:
    """Return the `recipe` argument of `train`: `--recipe` or the default, with the user's changes."""
    from epgnet.surrogate.model import Model
    from epgnet.surrogate.training import get_default_recipe

    changes = get_set_options(options, "steps", "signals", "test_signals", "pulses")
    if not changes:
        return options.recipe
    if options.recipe:
        return epgnet.Recipe.preset(options.recipe, **changes)
    start_model = Model.load(start_path) if start_path else None
    return replace(get_default_recipe(source, options.size, start_model), **changes)
