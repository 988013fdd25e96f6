"""Run evaluations of accuracy. Each takes minutes, and writes one file in data/.

The table of timed jobs is separate: see `python benchmarks --help`.
"""

import argparse
import importlib
import os
import sys
from pathlib import Path

EVALUATION_NAMES = (
    "evaluate",
    "specialists",
    "refusals",
    "own_pulse",
    "design",
    "wrong_models",
    "reconstruction",
    "raw",
    "pulseq",
)


def main() -> None:
    """Run the evaluations that the command line names."""
    parser = argparse.ArgumentParser("python benchmarks/evaluations", description=__doc__)
    parser.add_argument("names", nargs="+", choices=EVALUATION_NAMES)
    names = parser.parse_args().names
    os.environ["TQDM_DISABLE"] = "1"
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    for name in names:
        print(f"== {name}", flush=True)
        importlib.import_module(f"evaluations.{name}").main()


if __name__ == "__main__":
    main()
