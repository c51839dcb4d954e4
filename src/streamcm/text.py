"""Users' text and our numbers, made safe and readable for a terminal or a notebook."""

import html
from collections.abc import Sequence
from typing import Any

lazy from rich.cells import cell_len


def printable(value: Any) -> str:
    """Control characters are shown, not obeyed."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def count(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"


def several(number: int, noun: str) -> str:
    """
    >>> several(1, "file"), several(1200, "file")
    ('1 file', '1,200 files')
    """
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def proportion(value: float | None) -> str:
    return "-" if value is None or value != value else f"{value:.3f}"


def aligned(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """A plain table whose first `left` columns are text and whose others are numbers."""
    # rich measures the cells. Its Table would take a hundred times as long to lay them out.
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(index: int, cell: str) -> str:
        gap = " " * (widths[index] - cell_len(cell))
        return cell + gap if index < left else gap + cell

    return "\n".join("  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in rows)


def html_table(rows: Sequence[Sequence[str]], above: str, below: str = "") -> str:
    """For a notebook: a table whose first row is its header, between two lines of text."""
    lines = (f"<tr>{_tagged('td' if at else 'th', *row)}</tr>" for at, row in enumerate(rows))
    return _block(f"{_tagged('p', above)}<table>{''.join(lines)}</table>{_tagged('p', below)}")


def html_lines(lines: Sequence[str]) -> str:
    """For a notebook: a first line in bold, and the others as a list."""
    return _block(f"<p>{_tagged('b', lines[0])}</p><ul>{_tagged('li', *lines[1:])}</ul>")


def _tagged(tag: str, *texts: str) -> str:
    return "".join(f"<{tag}>{html.escape(printable(text))}</{tag}>" for text in texts)


def _block(parts: str) -> str:
    # The two classes keep a notebook from reading a $ in a value as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{parts}</div>'
