"""A DataFrame whose labels stay text. Importing this imports pandas, so it is done on first use."""

from typing import Any

import pandas

from eljax.inference.results.tables import html_text

# In braces, a bracket or a star at the start of a row is no argument of the last row's `\\`, and
# two hyphens or quotes are no ligature.
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*-`'"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
)


def _latex_text(value: Any) -> Any:
    return value.translate(_LATEX) if isinstance(value, str) else value


class TextFrame(pandas.DataFrame):
    """pandas takes a label for LaTeX, and a styled one for HTML. Here `x_1 < 5%` is just that."""

    @property
    def _constructor(self) -> type:
        return TextFrame

    def to_latex(self, *args: Any, escape: bool | None = None, **options: Any) -> Any:
        """As in pandas, but with labels escaped unless `escape=False`, and NaN left blank."""
        frame = pandas.DataFrame(self)
        if escape is not False:
            frame = frame.map(_latex_text).rename(index=_latex_text, columns=_latex_text)
        return frame.to_latex(*args, escape=False, **{"na_rep": ""} | options)

    def _repr_html_(self) -> str | None:
        with pandas.option_context("display.html.use_mathjax", False):
            text = super()._repr_html_()
        return text and text.replace("$", html_text("$"))

    @property
    def style(self) -> Any:
        """A Styler that escapes the labels for whichever language it writes."""
        styler = pandas.DataFrame(self).style
        escape: list[Any] = [html_text]
        write_latex = styler.to_latex

        def to_latex(*args: Any, **options: Any) -> Any:
            escape.append(_latex_text)
            try:
                return write_latex(*args, **options)
            finally:
                escape.pop()

        styler.to_latex = to_latex
        for axis in (0, 1):
            styler.format_index(lambda label: escape[-1](str(label)), axis=axis)
        return styler
