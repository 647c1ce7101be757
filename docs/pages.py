"""The site's pages, as hooks for MkDocs: the repository's own, and one for each public name.

The site has the repository's layout, so a link that works in one works in the other.
"""

import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
REFERENCE = "docs/reference.md"


class FencedExamples(griffe.Extension):
    """Markdown would take a docstring's `>>>` for a quotation."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            fenced = r"```pycon\n\g<0>\n```"
            obj.docstring.value = re.sub(r"^>>>.*(\n.+)*", fenced, obj.docstring.value, flags=re.M)


def public(module):
    """Everything in `__all__`, and in that of the modules there."""
    for name in module.exports:
        member = module[str(name)]
        yield from public(member) if member.is_module else [member]


def page_of(member):
    # Some file systems cannot tell `Fit` from `fit`.
    return f"reference/{'classes' if member.is_class else 'functions'}/{member.path}.md"


def on_files(files, config):
    for file in [file for file in files if file.src_dir == config.docs_dir]:
        files.remove(file)
    generated = {}
    notebooks = sorted(ROOT.glob("notebooks/*.ipynb"))
    generated["notebooks/index.md"] = "# Notebooks\n\n" + "".join(
        f"- [{path.name}]({path.name})\n" for path in notebooks
    )
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    generated["README.md"] = readme.replace("](notebooks)", "](notebooks/index.md)")

    members = list(public(griffe.load("eljax", search_paths=[ROOT])))
    generated |= {f"docs/{page_of(member)}": f"::: {member.path}" for member in members}
    titles = {member.path.replace("eljax", "el", 1): member for member in members}
    rows = (
        f"| [`{title}`]({page_of(member)}) | {member.docstring.lines[0]} |\n"
        for title, member in titles.items()
    )
    introduction = (ROOT / REFERENCE).read_text(encoding="utf-8")
    generated[REFERENCE] = f"{introduction}\n| Name | What it is |\n|---|---|\n{''.join(rows)}"

    pages = sorted(ROOT.glob("docs/*.md"))
    for path in [*pages, *ROOT.glob("docs/images/*"), *notebooks, ROOT / "CHANGELOG.md"]:
        if (name := path.relative_to(ROOT).as_posix()) not in generated:
            files.append(File(name, str(ROOT), config.site_dir, config.use_directory_urls))
    for name, content in generated.items():
        files.append(File.generated(config, name, content=content))

    # The manual is in the order of the README's table, followed by any page that it lacks.
    listed = re.findall(r"^\|.*?\]\((docs/\w+\.md)\)", readme, re.MULTILINE)
    manual = dict.fromkeys([*listed, *(f"docs/{path.name}" for path in pages)])
    manual.pop(REFERENCE)
    names = [{title: f"docs/{page_of(member)}"} for title, member in titles.items()]
    config.nav = [
        "README.md",
        {"Manual": [*manual, "notebooks/index.md", "CHANGELOG.md"]},
        {"Reference": [REFERENCE, *names]},
    ]
    return files
