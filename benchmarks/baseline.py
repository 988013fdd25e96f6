"""Time tasks with an earlier commit of the package, in a worker process.

The worker is this script, with that commit's `src/` on its path. It answers each line of JSON with one.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from timing import Job, Row, Settings, TaskTimer

COMMIT = "9fa41d7"
#: Follows a simulator's name in the table of jobs, to select the baseline's version of it.
BASELINE_SUFFIX = f" at {COMMIT}"
ROOT_DIRECTORY = Path(__file__).resolve().parents[1]
#: It is kept between runs, with the kernels that Numba compiles into it.
CHECKOUT_DIRECTORY = ROOT_DIRECTORY / "_build" / f"baseline-{COMMIT}"


def extract_source() -> Path:
    """Return the baseline's `src/`, which `git archive` writes on first use."""
    if not CHECKOUT_DIRECTORY.exists():
        archive = subprocess.check_output(["git", "archive", COMMIT, "src"], cwd=ROOT_DIRECTORY)
        CHECKOUT_DIRECTORY.parent.mkdir(exist_ok=True)
        temporary_directory = Path(tempfile.mkdtemp(dir=CHECKOUT_DIRECTORY.parent))
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar_file:
            tar_file.extractall(temporary_directory, filter="data")
        temporary_directory.rename(CHECKOUT_DIRECTORY)
    return CHECKOUT_DIRECTORY / "src"


class BaselineTimer:
    """A `Timer` whose task runs in a worker process, which is idle between calls.

    Args:
        job: A job of `jobs.JOBS`.
        simulator_name: A simulator's name, without `BASELINE_SUFFIX`.
        settings: The device and the sizes.
    """

    def __init__(self, job: Job, simulator_name: str, settings: Settings) -> None:
        self._process = subprocess.Popen(
            [sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": str(extract_source())},
            text=True,
        )
        self._send_request([job.name, simulator_name, settings])

    def time_next_call(self) -> bool:
        """Time one call, and return whether another is needed."""
        return self._send_request("time_next_call")

    def build_row(self) -> Row:
        """Return the time and the error, and stop the worker."""
        row = self._send_request("build_row")
        self._process.communicate()
        return row

    def _send_request(self, request: object) -> Any:
        """Return the worker's reply to `request`. Any failure, such as a timeout, stops the worker."""
        try:
            print(json.dumps(request), file=self._process.stdin, flush=True)
            reply = self._process.stdout.readline()
            if not reply:
                raise RuntimeError(f"The worker for {COMMIT} ended with status {self._process.wait()}.")
            return json.loads(reply)
        except BaseException:
            self._process.kill()
            self._process.communicate()
            raise


def serve_requests() -> None:
    """Create the timer that the first line of stdin names, and call the method that each later one names."""
    from jobs import JOBS  # it imports this module

    import epgnet

    if not Path(epgnet.__file__).is_relative_to(CHECKOUT_DIRECTORY):
        raise RuntimeError(f"epgnet was imported from {epgnet.__file__}, and not from commit {COMMIT}.")
    reply_stream = sys.stdout
    sys.stdout = sys.stderr
    job_name, simulator_name, settings = json.loads(sys.stdin.readline())
    timer = TaskTimer.from_job(JOBS[job_name], simulator_name, Settings(*settings))
    print("null", file=reply_stream, flush=True)
    for line in sys.stdin:
        print(json.dumps(getattr(timer, json.loads(line))()), file=reply_stream, flush=True)


if __name__ == "__main__":
    serve_requests()
