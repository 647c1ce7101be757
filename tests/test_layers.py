"""The layout: imports point down the layers, folders stay small, and each holds its own."""

import ast
import graphlib
from collections import Counter
from pathlib import Path

import pytest

import eljax as el

PACKAGE = Path(el.__file__).parent
# What each layer may import, beside itself and `base`: whole layers, or single modules.
ALLOWED = {
    "base": [],
    "equations": ["solvers.linalg"],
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
    # Inputs read the user's choice of limits and of divergence.
    "inputs": [
        "inference",
        "likelihoods",
        "equations",
        "solvers.settings",
        "solvers.dual.divergences",
    ],
    # Models pass the user's `max_steps` and `tol` down, and call no solver.
    "models": ["inputs", "inference", "likelihoods", "equations", "solvers.settings"],
}
MOST_MODULES = 13
UNSTABLE_MODULES = ["jax.core", "jax.extend", "jax.experimental", "jax.interpreters"]
UNSTABLE_ATTRIBUTES = {"jaxpr", "make_jaxpr", "eqns", "invars", "outvars", "primitive", "aval"}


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


def import_cycle(package):
    """Modules that import each other in a circle, in a function or for type checkers too."""
    paths = package.rglob("*.py")
    names = {path: path.relative_to(package.parent).with_suffix("") for path in paths}
    modules = {".".join(name.parts).removesuffix(".__init__"): path for path, name in names.items()}

    def module_of(name):
        return name if name in modules else name.rpartition(".")[0]

    graph = {name: set(map(module_of, imports(path))) for name, path in modules.items()}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def crowded(package):
    counts = Counter(path.parent for path in package.rglob("*.py") if path.stem != "__init__")
    return [folder.name for folder, count in counts.items() if count > MOST_MODULES]


def unstable_uses(package):
    """Uses of the interfaces of JAX that change between releases, outside `base/tracing`."""
    for path in package.rglob("*.py"):
        if not path.is_relative_to(package / "base" / "tracing"):
            members = [ast.unparse(node) for node in tree(path) if isinstance(node, ast.Attribute)]
            for name in (*imports(path), *members):
                if within(name, *UNSTABLE_MODULES) or name.split(".")[-1] in UNSTABLE_ATTRIBUTES:
                    yield path.name, name


def strays_in_models(package):
    """What `models/` offers to other modules and not to users, and files that offer nothing."""
    public = {*el.__all__, *el.censored.__all__}
    for path in package.glob("models/**/[!_]*.py"):
        body = ast.parse(path.read_text(encoding="utf-8")).body
        defined = {node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        yield from (f"{path.name}: {name}" for name in defined - public if name[0] != "_")
        if not defined & public:
            yield path.name


def test_no_modules_import_each_other_in_a_circle():
    assert not import_cycle(PACKAGE)


def test_no_folder_is_crowded():
    assert not crowded(PACKAGE)


def test_what_is_unstable_in_jax_is_in_one_folder():
    assert not list(unstable_uses(PACKAGE))


def test_models_hold_only_what_users_call():
    assert not list(strays_in_models(PACKAGE))


@pytest.mark.parametrize(
    ("check", "sources"),
    [
        (
            import_cycle,
            {"a": "from eljax import b", "b": "if TYPE_CHECKING: import eljax.a"},
        ),
        (crowded, {f"m{j}": "" for j in range(MOST_MODULES + 1)}),
        (unstable_uses, {"a": "from jax.experimental import checkify"}),
        (unstable_uses, {"a": "isinstance(x, jax.core.Tracer)"}),
        (unstable_uses, {"a": "program.form.jaxpr"}),
        (strays_in_models, {"models/a": "def lm(): ...\ndef read_design(): ..."}),
        (strays_in_models, {"models/a": "def _helper(): ..."}),
    ],
)
def test_each_check_finds_its_fault(check, sources, tmp_path):
    package = tmp_path / "eljax"
    (package / "models").mkdir(parents=True)
    for name, source in sources.items():
        (package / f"{name}.py").write_text(source)
    assert list(check(package))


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
