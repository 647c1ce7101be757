"""From the data that `predict` is given to rows of a regression's matrix."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from eljax.base.pytree import Array, is_traced, namespace
from eljax.inference.hypotheses.layout import has_labels
from eljax.inference.prediction import NewRows
from eljax.inputs.containers import aligned, as_numbers, columns_of, is_frame, look_up
from eljax.inputs.diagnosis import quoted
from eljax.inputs.rows import as_column, common_length


@dataclasses.dataclass(frozen=True)
class Predictor:
    """What a fit remembers of its design. `columns` names those of its matrix.

    A formula has a `recipe`. `offset` is the name of its column, or whether there is one. With
    several `quantiles`, each has its own coefficients.
    """

    columns: tuple[str, ...]
    recipe: Any = None
    link: str = "identity"
    offset: str | bool = False
    quantiles: tuple[str, ...] = ()
    has_fixed_effects: bool = False

    def __call__(self, data: Any, offset: Any) -> NewRows:
        if self.has_fixed_effects:
            raise ValueError(
                "`predict` needs the fixed effects, which are swept out and never estimated. Write "
                'them as `C(firm)`, or ask `confint` about a contrast, such as "2 * x".'
            )
        data, offset = aligned({"data": data, "offset": offset}).values()
        table = self._table(data)
        if self.recipe is not None:
            matrix = self.recipe.matrix(table, self.columns)
        else:
            matrix = self._array(data) if table is None else self._named(table)
        if not len(matrix):
            raise ValueError("The new data have no rows.")
        shift = self._offset(offset, table, len(matrix))
        labels = getattr(data, "index", None) if not isinstance(data, Mapping) else None
        has_index = hasattr(labels, "tolist") and len(labels) == len(matrix)  # type: ignore[arg-type]
        names = tuple(map(str, labels if has_index else range(len(matrix))))  # type: ignore[arg-type]
        cells = matrix, shift[:, None]
        if not is_traced(cells):
            for row, column in np.argwhere(~np.isfinite(np.hstack(cells)))[:1]:
                raise ValueError(
                    f"`{(*self.columns, 'offset')[column]}` must be finite, but it is "
                    f"{np.hstack(cells)[row, column]} in the new row at position {row}."
                )
        if len(self.quantiles) > 1:
            xp, count = namespace(cells), len(self.quantiles)
            names = tuple(f"{name}[{q}]" for q in self.quantiles for name in names)
            matrix, shift = xp.kron(np.eye(count), matrix), xp.tile(shift, count)
        return NewRows(names, matrix, shift, self.link)

    def _table(self, data: Any) -> dict[str, Any] | None:
        """The columns by name, or None where they go by position."""
        if isinstance(data, Mapping) or is_frame(data):
            table = {str(name): values for name, values in columns_of(data).items()}
        elif hasattr(data, "keys"):  # a Series, which is a row or else the only column
            table = {str(name): value for name, value in data.items()}
            needed = self.columns if self.recipe is None else self.recipe.variables
            if len(needed) == 1 and needed[0] not in table:
                table = {needed[0] if data.name is None else str(data.name): data}
            elif not has_labels(data):
                return None
        else:
            return None
        unnamed = self.columns == tuple(f"x{j}" for j in range(len(self.columns)))
        if self.recipe is None and unnamed and not table.keys() & {*self.columns}:
            return table if isinstance(data, Mapping) else None
        # A single value stands for a column of them.
        single = {k for k, x in table.items() if np.isscalar(x) or not np.iterable(x)}
        lengths = (len(x) for k, x in table.items() if k not in single and hasattr(x, "__len__"))
        length = next(lengths, 1)
        return {k: [x] * length if k in single else x for k, x in table.items()}

    def _named(self, table: dict[str, Any]) -> Array:
        if missing := [name for name in self.columns if name not in table]:
            raise ValueError(f"The new data lack {quoted(missing)}. They have {list(table)}.")
        given = aligned({name: look_up(name, table, name) for name in self.columns})
        columns = {name: as_column(values, name) for name, values in given.items()}
        common_length(columns)
        return namespace(columns).stack(list(columns.values()), axis=1)

    def _array(self, data: Any) -> Array:
        matrix, width = as_numbers(data, "data"), len(self.columns)
        if matrix.ndim < 2 and (width == 1 or matrix.size == width):
            matrix = matrix.reshape(-1, width)
        if matrix.shape[1:] != (width,):
            raise ValueError(
                f"The new rows need the {width} columns of `X`, its constant included, but they "
                f"have shape {matrix.shape}."
            )
        return matrix

    def _offset(self, given: Any, table: Any, length: int) -> Array:
        if not self.offset:
            if given is not None:
                raise ValueError("The model has no offset, so `predict` takes none.")
            return np.zeros(length)
        if given is None and self.offset is True:
            raise ValueError("The model has an offset: give the new rows' as `offset=`, or 0.")
        values = look_up(self.offset if given is None else given, table, "offset")
        values = as_numbers(values, "offset")
        if values.ndim == 0:
            return values + np.zeros(length)
        values = as_column(values, "offset")
        common_length({"data": np.empty(length), "offset": values})
        return values
