"""Estimates, tests, intervals and regions against brute force: `python -m validation.searches`."""

import argparse
import hashlib
import os
import pickle
from pathlib import Path

import jax
import numpy as np

import eljax as el
from validation import brute
from validation.awkward import DESIGNS, Design, sample
from validation.verdicts import Judge

QUESTIONS = "estimate", "test", "interval", "region"


def ask(design: Design, question: str, first: int, samples: int):
    """eljax's status, estimate and answer for each sample. The answer is what `Judge` takes."""

    def analysis(data):
        fit = design.fit(data)
        if question == "estimate":
            result = fit.overidentification()
            return result.status, fit.estimate, (result.statistic,)
        result = getattr(design, question)(fit)
        if question == "test":
            return result.status, fit.estimate, (result.statistic, result.theta)
        answer = result.pieces[0] if question == "interval" else result.area
        return result.status.max(), fit.estimate, (answer,)

    return el.simulate(
        analysis, design.draw, samples, seed=0, start=first, on_failure="keep", progress=False
    )


def summary(name: str, index: int, fine: int = 1, cache: Path | None = None) -> brute.Summary:
    """What brute force finds in a sample, kept in the folder `cache` if there is one."""
    design, data = DESIGNS[name], sample(name, index)
    if cache is None:
        return brute.summarise(design.plane(data), design.truth, fine)
    # The name holds the data, so that a changed design finds nothing stale.
    numbers = np.concatenate([np.ravel(x) for x in jax.tree.leaves((data, design.truth))])
    digest = hashlib.sha256(numbers.astype(np.float32).tobytes()).hexdigest()[:12]
    path = cache / name / f"{index}-{fine}-{digest}.pickle"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(pickle.dumps(summary(name, index, fine)))
        partial.replace(path)
    return pickle.loads(path.read_bytes())


def judge(name: str, index: int, estimate: np.ndarray, cache: Path | None = None) -> Judge:
    """The judge of one sample's answers."""
    design = DESIGNS[name]
    plane = design.plane(sample(name, index))
    return Judge(plane, design.truth, lambda fine: summary(name, index, fine, cache), estimate)


def measure(name: str, question: str, first: int, samples: int, cache: Path | None = None):
    """Lists (index, words) under "failed", "wrong", and "no estimate" for a due failure."""
    statuses, estimates, answers = ask(DESIGNS[name], question, first, samples)
    found = {"failed": [], "wrong": [], "no estimate": []}
    for k, index in enumerate(range(first, first + samples)):
        own = judge(name, index, estimates[k], cache)
        if statuses[k] > el.Status.OUTSIDE_HULL:
            theirs = {
                "test": f"{own.found.tested - own.least:.6g} at {own.found.constrained}",
                "region": f"{own.found.area:.6g}",
            }.get(question, f"has its least, {own.found.least:.6g}, at {own.found.estimate}")
            words = f"eljax {el.Status(statuses[k]).name}; brute force {theirs}"
            found["no estimate" if own.no_estimate else "failed"].append((index, words))
        elif words := getattr(own, question)(*(part[k] for part in answers)):
            found["wrong"].append((index, words))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS), help=", ".join(DESIGNS))
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the index of the first sample")
    parser.add_argument("--questions", default=",".join(QUESTIONS), help="some of %(default)s")
    parser.add_argument(
        "--cache", type=Path, help="a folder for brute force's findings: empty it if they change"
    )
    parser.add_argument("--fill", action="store_true", help="only fill the cache")
    options = parser.parse_args()
    questions, details = options.questions.split(","), []
    if unknown := (set(options.designs) - set(DESIGNS)) | (set(questions) - set(QUESTIONS)):
        parser.error(f"no such design or question: {', '.join(sorted(unknown))}")
    if options.fill:
        if options.cache is None:
            parser.error("--fill needs --cache")
        for name in options.designs:
            for index in range(options.first, options.first + options.samples):
                summary(name, index, cache=options.cache)
        return
    print("| Design | Question | Samples | No estimate exists | Failed | Wrong without a status |")
    print("|---" * 6 + "|")
    for name in options.designs:
        for question in questions:
            if question == "region" and DESIGNS[name].pair is None:
                continue
            found = measure(name, question, options.first, options.samples, options.cache)
            cells = options.samples, *(len(found[k]) for k in ("no estimate", "failed", "wrong"))
            print(f"| {name} | {question} |", *(f"{c:,} |" for c in cells), flush=True)
            details += [
                f"{name} {index}, {question}, {verdict}: {words}"
                for verdict in ("wrong", "failed")
                for index, words in found[verdict]
            ]
    print("", *details, sep="\n")


if __name__ == "__main__":
    main()
