"""`python -m eljax [STUDY] [--replicates N] [--out DIR]`: reproduce a paper's simulation."""

import argparse
import importlib
from collections.abc import Sequence
from pathlib import Path

from eljax.studies.report import Report

STUDIES = {
    "calibration": "the default: sizes, critical values and speed of two tests",
    "nuisance": "Kim and Zhou (2019), section 4.1: profile against plug-in",
    "censoring": "Kim and Zhou (2019), section 4.2: three likelihoods for censored data",
    "quantiles": "Zhang, Zhu and Chen (2021): earnings quantiles, by the density ratio model",
}
# With fewer, a simulated critical value is infinite, or nearly the largest statistic.
FEWEST_REPLICATES = 20


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the study that the command line names."""
    parser = argparse.ArgumentParser(
        prog="python -m eljax",
        description="Reproduce a paper's simulation: print its tables, and save its figures.",
        epilog="studies:\n" + "\n".join(f"  {name:13}{what}" for name, what in STUDIES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("study", nargs="?", choices=STUDIES, metavar="STUDY", help="see below")
    parser.add_argument(
        "--replicates", type=int, metavar="N", help="the main count; the others keep in proportion"
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="the folder for CSVs and figures (default: results, if a study is named)",
    )
    options = parser.parse_args(arguments)
    if options.replicates is not None and options.replicates < FEWEST_REPLICATES:
        parser.error(f"--replicates must be at least {FEWEST_REPLICATES}")
    name = options.study or "calibration"
    folder = options.out or (Path("results") if options.study else None)
    try:
        study = importlib.import_module(f"eljax.studies.{name}")
    except ModuleNotFoundError as error:
        parser.error(f"this study needs {error.name}: install eljax with its `data` extra")
    try:
        report = Report(name, folder)
    except OSError as error:
        parser.error(f"cannot make the folder {folder} ({error.strerror}): choose another --out")
    study.run(options.replicates or study.REPLICATES, report)
    if folder is not None:
        print(f"Saved in {folder}")


if __name__ == "__main__":
    main()
