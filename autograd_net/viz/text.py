"""Names and numbers as people read them, and as text that DOT, HTML and LaTeX leave alone."""

import html
import unicodedata
from typing import Any

import numpy as np

from ..core.node import Bundle

_LONGEST_NAME = 40
_LATEX_SPECIALS = {
    **{sign: "\\" + sign for sign in "{}$%&#_"},
    "\\": r"\backslash",
    "~": r"\sim",
    "^": r"\hat{\ }",
    "<": r"\lt",
    ">": r"\gt",
}


def shortened(name: Any) -> str:
    """A name of bounded length, with control characters spelled out."""
    text = "".join(repr(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs", "Cn") else c for c in str(name))
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 13]}…{text[-12:]}"


def in_label(text: str) -> str:
    """For an HTML-like label of Graphviz, which expands `\\N` and its kin even there."""
    return html.escape(text.replace("\\", "\\\\"), quote=False).replace("]", "&#93;")


def in_latex(text: str) -> str:
    """For math mode. Special characters stand outside `\\text`, where LaTeX, MathJax and KaTeX agree on them."""
    parts, plain = [], ""
    for c in text:
        if c in _LATEX_SPECIALS:
            parts += [rf"\text{{{plain}}}"] * bool(plain) + [f"{{{_LATEX_SPECIALS[c]}}}"]
        plain = "" if c in _LATEX_SPECIALS else plain + c
    return "".join(parts + [rf"\text{{{plain}}}"] * bool(plain))


def number(x: Any, digits: int = 4) -> str:
    return f"{float(x) + 0.0:.{digits}g}"


def summary(x: Any, digits: int = 4) -> str:
    """A number, a short vector in full, or the range and mean of anything larger."""
    if type(x) is Bundle:
        return f"{len(x)} results"
    array = np.asarray(x, float)
    if array.size == 1:
        return number(array.item(), digits)
    if array.size <= 4:
        return f"[{', '.join(number(v, min(digits, 3)) for v in array.ravel())}]"
    finite = array[np.isfinite(array)]
    if finite.size == array.size and finite.min() == finite.max():
        return f"all {number(finite[0], digits)}"
    parts = (
        [f"{number(finite.min(), 3)} to {number(finite.max(), 3)}, mean {number((finite / finite.size).sum(), 3)}"]
        if finite.size
        else []
    )
    return ", ".join(parts + [f"{array.size - finite.size} NaN or inf"] * (finite.size < array.size))


def shape_text(shape: tuple[int, ...]) -> str:
    return f"[{'×'.join(map(str, shape))}]" if shape else ""
