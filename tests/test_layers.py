"""Imports point down the layers only."""

import ast
from pathlib import Path

import pytest

import eljax as el

PACKAGE = Path(el.__file__).parent
# What each layer may import, beside itself and `base`: whole layers, or single modules.
ALLOWED = {
    "base": [],
    "equations": [],
    "solvers": [],
    "batch": [],
    "likelihoods": ["solvers", "equations"],
    # Inference sees the likelihoods' interface, and no likelihood but the one that every fit has.
    "inference": [
        "batch",
        "likelihoods.base",
        "likelihoods.quantities",
        "likelihoods.wald",
        "solvers.linalg",
        "solvers.search.policy",
    ],
    # Models pass the user's `max_steps` and `tol` down, and call no solver.
    "models": ["inference", "likelihoods", "equations", "solvers.settings"],
}


def tree(path):
    return ast.walk(ast.parse(path.read_text(encoding="utf-8")))


def imports(path):
    """The dotted name of everything that a file imports, at any depth."""
    for node in tree(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def within(name, *prefixes):
    return any(f"{name}.".startswith(f"{prefix}.") for prefix in prefixes)


def files(layer):
    return [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]


def test_every_file_is_in_a_layer():
    layers = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}
    assert {Path(layer).stem for layer in layers} == {*ALLOWED, "studies", "__init__", "__main__"}


@pytest.mark.parametrize("layer", ALLOWED)
def test_imports_point_down(layer):
    allowed = [f"eljax.{name}" for name in ("base", layer, *ALLOWED[layer])]
    assert not [
        (path.name, name)
        for path in files(layer)
        for name in imports(path)
        if within(name, "eljax") and not within(name, *allowed)
    ]


def test_studies_use_the_public_interface_alone():
    for path in [*files("studies"), *files("__main__")]:
        used = {name for name in imports(path) if within(name, "eljax")}
        assert all(name == "eljax" or within(name, "eljax.studies") for name in used), path
        for node in tree(path):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "el":
                assert node.attr in el.__all__, path


def importers(*prefixes):
    paths = PACKAGE.rglob("*.py")
    return [path.name for path in paths if any(within(name, *prefixes) for name in imports(path))]


def test_one_module_imports_jaxopt():
    assert len(importers("jaxopt")) == 1


def test_nothing_private_is_imported_from_jax():
    assert not importers("jax._src", "jaxlib", "jaxopt._src")
