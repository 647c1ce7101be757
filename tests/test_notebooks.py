"""The notebooks run, and are stored as a reader should find them."""

import re
from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
QUICK = {"2-own-equations", "3-batches"}
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def assert_clean(notebook):
    """There are outputs, and none has an error, a warning, a NaN, a progress bar or a path."""
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert outputs and all(output.output_type != "error" for output in outputs)
    text = " ".join(o.get("text", "") + o.get("data", {}).get("text/plain", "") for o in outputs)
    assert not re.search(r"Warning:|\bnan\b|%\||/\w+/\w+/", text, re.IGNORECASE)


def test_all_are_found():
    assert len(NOTEBOOKS) >= 6


@each_notebook
def test_is_stored_small_and_run_in_order(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert path.stat().st_size < 200_000
    assert_clean(notebook)


@pytest.mark.notebooks
@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (path.stem not in QUICK))
        for path in NOTEBOOKS
    ],
)
def test_runs_at_reduced_size(path, monkeypatch):
    monkeypatch.setenv("ELJAX_QUICK", "1")
    notebook = nbformat.read(path, as_version=4)
    # The kernel starts in the checkout, so it imports this eljax.
    where = {"metadata": {"path": path.parents[1]}}
    assert_clean(nbclient.NotebookClient(notebook, timeout=600, resources=where).execute())
