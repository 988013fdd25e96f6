"""The broad sweep: public calls and commands on small and large inputs. Its rows have no error."""

import math
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from imaging_tasks import KSPACE_NOISE, MIXTURE_NOISE, simulate_dictionary
from problems import Array, build_readme_sequence, draw_tissues, vary_sequence
from simulation_tasks import EPG, INTERPOLATED_EPG, INTERPOLATED_NETWORK, NETWORK, SIMULATOR_FACTORIES
from timing import Job, Settings, Task

import epgnet
from epgnet import Sequence

REHEARSAL_COUNT = 24**2
#: The sizes of the inputs, as (signals or voxels, pulses).
ONE_SIGNAL = ((1, 1120), (1, 10_000))
MANY_SIGNALS = (*ONE_SIGNAL, (8000, 1120))
VOLUMES = (*MANY_SIGNALS, (512_000, 300))
SCANS = ((64**2, 300), (256**2, 1120))
ONE_SIZE = ((1, 1120),)


@cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    """Return the directory for the calls' files, which is removed when the process ends."""
    return tempfile.TemporaryDirectory()


class Inputs:
    """The arguments and files of one size. Each is built on first use, outside the timed call.

    Args:
        count: The number of signals or voxels.
        pulse_count: The length of the sequence.
        settings: The device, and whether to shrink both sizes.
    """

    def __init__(self, count: int, pulse_count: int, settings: Settings) -> None:
        self.count = settings.select_size(count, REHEARSAL_COUNT)
        self.base_sequence = build_readme_sequence(settings, pulse_count)
        self.tissues = draw_tissues(self.count)
        self.directory = Path(_get_temporary_directory().name)
        self.device = settings.device

    def create_sequence(self) -> Sequence:
        """Return a sequence that no simulator has seen."""
        return vary_sequence(self.base_sequence, 0)

    def create_dictionary(self) -> epgnet.Dictionary:
        """Return a dictionary that has matched nothing."""
        return simulate_dictionary(self.base_sequence)

    def bind_request(self, function: Callable[..., Any], simulator_name: str, **options: Any) -> partial[Any]:
        """Return `function` with a new sequence, the simulator and the tissues as its arguments."""
        simulator = SIMULATOR_FACTORIES[simulator_name](self.device)
        return partial(function, self.create_sequence(), simulator, **self.tissues, **options)

    def write_file(self, name: str, write: Callable[[Path], object]) -> Path:
        """Return the path of the file `name`, after `write` has written it."""
        write(self.directory / name)
        return self.directory / name

    def write_schedule(self) -> Path:
        """Return the path of a table that holds a new sequence."""
        return self.write_file("train.csv", lambda path: epgnet.write_sequence(path, self.create_sequence()))

    def write_dictionary(self) -> Path:
        """Return the path of a stored dictionary."""
        return self.write_file("atoms.npz", self.create_dictionary().save)

    def write_images(self) -> Path:
        """Return the path of `images`."""
        return self.write_file("images.npy", lambda path: np.save(path, self.images))

    def write_raw(self) -> Path:
        """Return the path of `kspace` as ISMRMRD."""
        return self.write_file(
            "raw.mrd", lambda path: epgnet.write_raw(path, self.kspace, voxel_mm=(1, 1, 5))
        )

    def bind_command(self, *arguments: object) -> partial[Any]:
        """Return a function that runs `epgnet` with `arguments` in a new process, imports included."""
        command = [sys.executable, "-m", "epgnet", *map(str, arguments)]
        return partial(subprocess.run, command, check=True, cwd=self.directory, stdout=subprocess.DEVNULL)

    @cached_property
    def images(self) -> Array:
        """Noisy time series of the tissues, (rows, columns, samples)."""
        signals = epgnet.Interpolated(epgnet.EPG()).simulate(self.base_sequence, **self.tissues).signal
        noise = np.random.default_rng(0).standard_normal((self.count, 2 * signals.shape[1]), np.float32)
        series = signals + MIXTURE_NOISE * noise.view(np.complex64)
        return series.reshape(-1, math.gcd(self.count, 100), signals.shape[1])

    @cached_property
    def phantom(self) -> Any:
        """The brain phantom with `count` voxels."""
        return epgnet.datasets.brain_phantom(math.isqrt(self.count))

    @cached_property
    def kspace(self) -> Any:
        """A radial scan of the phantom."""
        simulator = epgnet.Interpolated(epgnet.EPG())
        return epgnet.reconstruction.acquire(self.phantom, self.base_sequence, simulator, noise=KSPACE_NOISE)


def _simulate_signals(sequence: Sequence, simulator: epgnet.Simulator, **arguments: Any) -> epgnet.Signals:
    return simulator.simulate(sequence, **arguments)


def _plot_maps(phantom: Any, path: Path) -> None:
    epgnet.plot.maps(phantom).savefig(path)


def _bind_compressed_dictionary(inputs: Inputs, simulator_name: str) -> partial[Any]:
    """Return the simulation of the default grid at rank 12, with enough values of B1 for `count` atoms."""
    b1 = np.linspace(0.74, 1.26, max(inputs.count // 7812, 2))
    simulator = SIMULATOR_FACTORIES[simulator_name](inputs.device)
    return partial(epgnet.Dictionary.simulate, inputs.create_sequence(), simulator, b1=b1, rank=12)


type Binder = Callable[[Inputs], Callable[[], Any]]
type Sizes = tuple[tuple[int, int], ...]

#: Each call's sizes, and the function that binds its arguments, by its name.
_CALLS: dict[str, tuple[Sizes, Binder]] = {
    "simulate": (MANY_SIGNALS, lambda inputs: inputs.bind_request(_simulate_signals, EPG)),
    "simulate-derivatives": (
        MANY_SIGNALS,
        lambda inputs: inputs.bind_request(_simulate_signals, EPG, derivatives=True),
    ),
    "simulate-interpolated": (
        VOLUMES,
        lambda inputs: inputs.bind_request(_simulate_signals, INTERPOLATED_EPG),
    ),
    "compressed-dictionary": (
        ((515_592, 1120),),
        partial(_bind_compressed_dictionary, simulator_name=INTERPOLATED_EPG),
    ),
    "compressed-dictionary-network": (
        ((515_592, 1120),),
        partial(_bind_compressed_dictionary, simulator_name=INTERPOLATED_NETWORK),
    ),
    "compress": (ONE_SIGNAL, lambda inputs: partial(inputs.create_dictionary().compress, 12)),
    "save": (
        ONE_SIGNAL,
        lambda inputs: partial(inputs.create_dictionary().save, inputs.directory / "copy.npz"),
    ),
    "load": (ONE_SIGNAL, lambda inputs: partial(epgnet.Dictionary.load, inputs.write_dictionary())),
    "match": (VOLUMES, lambda inputs: partial(inputs.create_dictionary().match, inputs.images)),
    "match-refine": (
        VOLUMES,
        lambda inputs: partial(inputs.create_dictionary().match, inputs.images, refine=True),
    ),
    "crlb": (VOLUMES, lambda inputs: inputs.bind_request(epgnet.crlb, INTERPOLATED_EPG)),
    "monte_carlo": (ONE_SIGNAL, lambda inputs: inputs.bind_request(epgnet.monte_carlo, EPG)),
    "optimize_flips": (
        ONE_SIZE,
        lambda inputs: inputs.bind_request(epgnet.optimize_flips, NETWORK, generations=10),
    ),
    "write_sequence": (ONE_SIGNAL, lambda inputs: inputs.write_schedule),
    "read_sequence": (ONE_SIGNAL, lambda inputs: partial(epgnet.read_sequence, inputs.write_schedule())),
    "read_images": (VOLUMES, lambda inputs: partial(epgnet.read_images, inputs.write_images(), time_axis=2)),
    "write_maps": (
        SCANS,
        lambda inputs: partial(
            epgnet.write_maps, inputs.directory / "maps.nii.gz", epgnet.Maps(*[inputs.phantom.t1_ms] * 5)
        ),
    ),
    "write_raw": (
        SCANS,
        lambda inputs: partial(
            epgnet.write_raw, inputs.directory / "copy.mrd", inputs.kspace, voxel_mm=(1, 1, 5)
        ),
    ),
    "read_raw": (SCANS, lambda inputs: partial(epgnet.read_raw, inputs.write_raw(), inputs.base_sequence)),
    "acquire": (
        SCANS,
        lambda inputs: partial(
            epgnet.reconstruction.acquire, inputs.phantom, inputs.create_sequence(), epgnet.EPG()
        ),
    ),
    "reconstruct": (
        SCANS,
        lambda inputs: partial(epgnet.reconstruction.reconstruct, inputs.kspace, inputs.create_dictionary()),
    ),
    "plot-maps": (SCANS, lambda inputs: partial(_plot_maps, inputs.phantom, inputs.directory / "maps.png")),
    "command-dictionary": (
        ONE_SIZE,
        lambda inputs: inputs.bind_command("dictionary", inputs.write_schedule(), "-o", "new.npz"),
    ),
    "command-match": (
        VOLUMES,
        lambda inputs: inputs.bind_command(
            "match", inputs.write_dictionary(), inputs.write_images(), "--time-axis", 2, "-o", "maps.npz"
        ),
    ),
    "command-demo": (ONE_SIZE, lambda inputs: inputs.bind_command("demo", "-o", "demo.png")),
}

_get_inputs = lru_cache(maxsize=1)(Inputs)


def _create_task(bind: Binder, size: tuple[int, int], _: str, settings: Settings) -> Task:
    inputs = _get_inputs(*size, settings)
    return Task(lambda _: bind(inputs))


def list_sweep_jobs() -> Iterator[Job]:
    """Yield a job for each call and size, named as in `"sweep/match-8000x1120"`."""
    for name, (sizes, bind) in _CALLS.items():
        for count, pulse_count in sizes:
            yield Job(
                f"sweep/{name}-{count}x{pulse_count}",
                f"{name}, {count:,} signals of {pulse_count:,} pulses",
                (name,),
                partial(_create_task, bind, (count, pulse_count)),
            )
