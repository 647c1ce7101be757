"""Print the Markdown tables of the chosen suites. It fails if a peer gives another answer."""

import argparse
import importlib
import pkgutil
import sys
from pathlib import Path

import jax

from benchmarks.harness import Bench, hardware


def main() -> int:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    suites = [m.name for m in modules if m.name != "harness" and not m.name.startswith("_")]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(suites))
    parser.add_argument("-k", default="", metavar="TEXT", help="only jobs with this in their name")
    parser.add_argument("--cpu", action="store_true", help="count processor time, not wall time")
    options = parser.parse_args()
    if unknown := sorted(set(options.suites) - set(suites)):
        parser.error(f"there is no suite {unknown[0]}; choose from {', '.join(suites)}")

    # A cold time is one with nothing compiled.
    jax.config.update("jax_enable_compilation_cache", False)
    bench = Bench(options.cpu)
    print(hardware(), "Times are processor times." * options.cpu)
    for name in options.suites or suites:
        suite = importlib.import_module(f"benchmarks.{name}")
        print(f"\n## {name}\n")
        if hasattr(suite, "jobs"):
            for line in bench.table(job for job in suite.jobs() if options.k in job.name):
                print(line, flush=True)
        if hasattr(suite, "report") and not options.k:
            print()
            for line in suite.report():
                print(line, flush=True)
    return int(bench.disagreed)


if __name__ == "__main__":
    sys.exit(main())
