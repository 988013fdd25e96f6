"""Map the built-in brain phantom, with no input."""

from argparse import ArgumentParser, Namespace

import epgnet
from epgnet.cli.common import (
    add_maps_output_option,
    check_map_outputs,
    create_simulator,
    print_status,
    write_map_files,
)

USAGE = "[options]"
EXAMPLES = ("-o maps.png",)
_DEFAULT_OUTPUT_PATHS = ("phantom_maps.png", "phantom_maps.npz")


def add_options(parser: ArgumentParser) -> None:
    """Add the options of `epgnet demo` to `parser`."""
    add_maps_output_option(parser, default_text=" and ".join(_DEFAULT_OUTPUT_PATHS))
    parser.add_argument("--simulator", metavar="NAME", help="as for `epgnet dictionary`")


def run_command(options: Namespace) -> None:
    """Simulate noisy images of the phantom, match them, and write the maps."""
    import numpy as np

    options.output = options.output or list(_DEFAULT_OUTPUT_PATHS)
    check_map_outputs(options)
    simulator = create_simulator(options.simulator)
    phantom = epgnet.datasets.brain_phantom()
    flip_deg = epgnet.trains.lobes([35, 70, 45], pulses=600)
    sequence = epgnet.Sequence(flip_deg, tr_ms=12, te_ms=3, ti_ms=20, pulse=epgnet.Pulse.sinc())

    print_status(f"{sequence}\nSimulating...")
    dictionary = epgnet.Dictionary.simulate(sequence, simulator)
    images = phantom.images(sequence, epgnet.Interpolated(epgnet.EPG()), noise=0.01)
    images[~phantom.mask] = 0

    print_status(f"{dictionary}\nMatching...")
    maps = dictionary.match(images)
    t1_error = np.nanmedian(np.abs(maps.t1_ms / phantom.t1_ms - 1))
    t2_error = np.nanmedian(np.abs(maps.t2_ms / phantom.t2_ms - 1))
    print_status(f"Median errors against the phantom: T1 {t1_error:.1%}, T2 {t2_error:.1%}")
    write_map_files(options, maps, dictionary)
