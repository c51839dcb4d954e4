"""Users' text and our numbers, made safe and readable for a terminal."""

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


def proportion(value: float | None) -> str:
    return "-" if value is None or value != value else f"{value:.3f}"


def aligned(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """A plain table whose first `left` columns are text and whose others are numbers."""

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(index: int, cell: str) -> str:
        gap = " " * (widths[index] - cell_len(cell))
        return cell + gap if index < left else gap + cell

    return "\n".join("  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in rows)
