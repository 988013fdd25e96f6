"""Time the table of jobs, and write data/speed.json.

It needs `pip install ".[benchmark]"`, a clone with its history, and an otherwise idle machine.
The accuracy evaluations are separate: see `python benchmarks/evaluations --help`.
"""

import argparse
import json
import math
import os
import sys
from pathlib import Path

os.environ["TQDM_DISABLE"] = "1"  # tqdm reads it on import

from results import DATA_DIRECTORY, ROOT_DIRECTORY
from speed import load_report, run_jobs, select_jobs
from tables import format_goals_table, format_readme_table
from timing import Settings

TABLE_FORMATTERS = {"readme": format_readme_table, "goals": format_goals_table}


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of the command line."""
    parser = argparse.ArgumentParser("python benchmarks", description=__doc__)
    parser.add_argument(
        "patterns",
        nargs="*",
        metavar="PATTERN",
        help="a regular expression for the start of jobs' names, such as scaling or sweep. Their rows are "
        "merged into the stored ones. The default is every job but the sweep.",
    )
    parser.add_argument("--list", action="store_true", help="print the selected jobs, and run none")
    parser.add_argument("--table", choices=TABLE_FORMATTERS, help="print a table of the stored results")
    parser.add_argument(
        "--rehearse", action="store_true", help="use tiny sizes, and write _build/speed-rehearsal.json"
    )
    parser.add_argument("--output", type=Path, metavar="PATH", help="use this JSON file instead")
    parser.add_argument(
        "--time-limit", type=float, default=math.inf, metavar="SECONDS", help="start no job after this time"
    )
    return parser


def main() -> int:
    """Run the command line, and return its exit status."""
    parser = build_parser()
    arguments = parser.parse_args()
    path = DATA_DIRECTORY / "speed.json"
    if arguments.rehearse:
        path = ROOT_DIRECTORY / "_build" / "speed-rehearsal.json"
    path = arguments.output or path
    if arguments.rehearse and path.resolve().is_relative_to(DATA_DIRECTORY):
        parser.error(f"--output {path} is in data/, which holds no rehearsal. Choose another directory.")
    if arguments.table:
        if not path.exists():
            parser.error(f"{path} does not exist. Run `python benchmarks` first.")
        print(TABLE_FORMATTERS[arguments.table](json.loads(path.read_text())))
        return 0

    settings = Settings(is_rehearsal=arguments.rehearse)
    try:
        jobs = select_jobs(arguments.patterns)
        if arguments.list:
            print(*(f"{job.name}: {', '.join(job.simulators)}" for job in jobs), sep="\n")
            return 0
        report = load_report(path, settings, is_partial_run=bool(arguments.patterns))
    except ValueError as error:
        parser.error(str(error))
    return 0 if run_jobs(jobs, settings, report, path, arguments.time_limit) else 1


if __name__ == "__main__":
    sys.exit(main())
