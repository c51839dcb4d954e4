"""A matrix as text and as notebook HTML, with both axes named."""

import html
from collections.abc import Sequence

import numpy as np

from streamcm import text
from streamcm.values.columns import Array
from streamcm.values.labels import Label

SHOWN = 30  # classes; a larger table cannot be read


def axis_names(rows: str) -> tuple[str, str]:
    return ("true", "predicted") if rows == "true" else ("predicted", "true")


def _rows(matrix: Array, labels: Sequence[Label], rows: str, shares: bool) -> list[list[str]]:
    names = [text.printable(label) for label in labels[:SHOWN]]
    number = text.proportion if shares else text.count
    body = zip(names, matrix[:SHOWN, :SHOWN].tolist(), strict=True)
    return [[" \\ ".join(axis_names(rows)), *names], *([n, *map(number, row)] for n, row in body)]


def _left_out(labels: Sequence[Label]) -> str:
    return f"The first {SHOWN} of {len(labels):,} classes." if len(labels) > SHOWN else ""


def as_text(matrix: Array, labels: Sequence[Label], rows: str, shares: bool) -> str:
    return f"{text.aligned(_rows(matrix, labels, rows, shares))}\n{_left_out(labels)}".rstrip()


def as_html(matrix: Array, shades: Array, labels: Sequence[Label]) -> str:
    header, *body = _rows(matrix, labels, "true", False)
    lines = ["".join(f"<th>{html.escape(cell)}</th>" for cell in header)]
    for (name, *cells), row in zip(body, np.nan_to_num(shades), strict=False):
        shaded = (
            f'<td style="background:rgba(49,130,189,{shade * 0.6:.2f})">{cell}</td>'
            for cell, shade in zip(cells, row, strict=False)
        )
        lines.append(f"<th>{html.escape(name)}</th>{''.join(shaded)}")
    table = "".join(f"<tr>{line}</tr>" for line in lines)
    # The two classes keep a notebook from reading a $ in a label as mathematics.
    return f'<table class="tex2jax_ignore mathjax_ignore">{table}</table>{_left_out(labels)}'
