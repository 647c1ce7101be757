"""Results as tables, for terminals, notebooks and pandas."""

import html
import math
from typing import Any, NamedTuple

import numpy as np

from eljax.base.pytree import Array, is_traced
from eljax.base.status import Status, is_ok

# A table is shortened beyond so many replicates, or so many names, as predictions may have.
_MOST_ROWS, _MOST_NAMES = 60, 500
_ROWS_AT_EACH_END = 5


class Table(NamedTuple):
    """Columns whose leading axes are `replicates`. With `names`, the last axis runs over them."""

    title: str
    columns: dict[str, Any]
    replicates: tuple[int, ...]
    names: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()

    def axes(self) -> list[Any]:
        """The labels along each axis."""
        return [*map(range, self.replicates), *([] if self.names is None else [self.names])]

    def flat(self) -> dict[str, np.ndarray]:
        """Each column, with one value for each row."""
        shape = tuple(map(len, self.axes()))
        return {key: np.broadcast_to(x, shape).flatten() for key, x in self.columns.items()}

    def cells(self) -> tuple[int, list[list[str]]]:
        """How many columns are labels, and the header and rows as text."""
        index, columns = self.axes(), self.flat()
        if "status" in columns and not columns["status"].any():
            del columns["status"]
        shape = tuple(map(len, index))
        count = math.prod(shape)

        def row(number: int) -> list[str]:
            at = np.unravel_index(number, shape) if shape else ()
            labels = [str(axis[j]) for axis, j in zip(index, at, strict=True)]
            return labels + [_format(key, values[number]) for key, values in columns.items()]

        header = [""] * len(index) + list(columns)
        if count <= (_MOST_ROWS if self.replicates else _MOST_NAMES):
            return len(index), [header, *map(row, range(count))]
        first, last = range(_ROWS_AT_EACH_END), range(count - _ROWS_AT_EACH_END, count)
        return len(index), [header, *map(row, first), ["..."] * len(header), *map(row, last)]

    def heading(self) -> str:
        counts = " × ".join(f"{count:,}" for count in self.replicates)
        return f"{self.title} ({counts} replicates)" if counts else self.title


def _format(column: str, value: Any) -> str:
    if column == "status":
        return Status(int(value)).name
    return f"{value:.4g}" if column == "pvalue" else f"{value:.6g}"


def percent(level: Array) -> str:
    """A level for a title, with a space after it. Nothing if replicates differ in theirs."""
    levels = np.unique(level)
    return f"{100 * levels[0]:.10g}% " if len(levels) == 1 else ""


def method_title(name: str) -> str:
    """A method's name, for a title."""
    return name.replace("anderson_rubin", "Anderson–Rubin")


def bootstrap_notes(n_failed: Array | None, critical: Array | float = 0.0) -> tuple[str, ...]:
    """What a table says of a bootstrap's failed resamples, and of a critical value that is inf."""
    notes = []
    if n_failed is not None and np.any(n_failed):
        notes.append(f"{np.sum(n_failed):,} resamples failed, and count as infinite.")
    if n_failed is not None and np.isinf(critical).any():
        notes.append(
            "Every value is accepted where the critical value is infinite: there are too few "
            "resamples, or too many are outside the convex hull. Use more, fewer equations, or "
            "`adjusted=True`."
        )
    return tuple(notes)


class Result:
    """What every result offers. A subclass is a `record` with a `status` and a `_table`."""

    status: Any

    def _table(self) -> Table:
        raise NotImplementedError

    @property
    def ok(self) -> Array:
        """Whether the status is an answer, and not a failure."""
        return is_ok(self.status)

    def to_frame(self) -> Any:
        """The table as a pandas DataFrame. Stacked results have the replicate in its index."""
        import pandas as pd

        table = self._table()
        index = table.axes() or [range(1)]
        titles = ["replicate"] * len(table.replicates) + ["parameter"] * (table.names is not None)
        if len(table.replicates) > 1:
            titles[: len(table.replicates)] = [f"axis {j}" for j in range(len(table.replicates))]
        if len(index) > 1:
            return pd.DataFrame(table.flat(), pd.MultiIndex.from_product(index, names=titles))
        return pd.DataFrame(table.flat(), pd.Index(index[0], name=titles[0] if titles else None))

    def __repr__(self) -> str:
        # JAX also builds trees of placeholders, such as shapes, and prints them in its errors.
        if is_traced(self) or not hasattr(self.status, "__array__"):
            return f"<{type(self).__name__} without concrete values>"
        table = self._table()
        labels, rows = table.cells()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        sides = "<" * labels + ">" * (len(widths) - labels)
        formats = [f"{side}{width}" for side, width in zip(sides, widths, strict=True)]
        lines = ["  ".join(map(format, row, formats)) for row in rows]
        return "\n".join([table.heading(), *lines, *table.notes])

    def _repr_html_(self) -> str:
        table = self._table()
        labels, (header, *rows) = table.cells()

        def line(row: list[str], headings: int) -> str:
            tags = ["th"] * headings + ["td"] * (len(row) - headings)
            cells = (f"<{tag}>{html_text(x)}</{tag}>" for tag, x in zip(tags, row, strict=True))
            return f"<tr>{''.join(cells)}</tr>"

        return (
            '<div class="tex2jax_ignore mathjax_ignore"><table>'
            f"<caption>{html_text(table.heading())}</caption>"
            f"<thead>{line(header, len(header))}</thead>"
            f"<tbody>{''.join(line(row, labels) for row in rows)}</tbody></table>"
            f"{''.join(f'<p>{html_text(note)}</p>' for note in table.notes)}</div>"
        )


def html_text(text: str) -> str:
    """Text that stays text. MathJax pairs no dollar signs that sit in different elements."""
    return html.escape(text).replace("$", "<span>$</span>")
