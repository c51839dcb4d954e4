"""A matrix as an annotated picture."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
lazy from matplotlib import pyplot

from streamcm import text
from streamcm.matrix.display import SHOWN, axis_names
from streamcm.values.columns import Array
from streamcm.values.labels import Label

_SHADE = {"true": "its true class", "pred": "its predicted class", "all": "all rows"}


def heatmap(
    matrix: Array,
    shades: Array,
    labels: Sequence[Label],
    rows: str,
    normalize: str | None,
    ax: Axes | None,
) -> Axes:
    """Shading by share, not by count, keeps a rare class visible beside a common one."""
    if ax is None:
        side = 3 + 0.5 * min(len(labels), 20)
        _, ax = pyplot.subplots(figsize=(side + 1.2, side), layout="constrained")
    if labels:
        image = ax.imshow(np.nan_to_num(shades), cmap="Blues", vmin=0, vmax=1)
        ax.figure.colorbar(
            image, ax=ax, label=f"share of {_SHADE[normalize or 'true']}", shrink=0.8
        )
    ticks = range(0, len(labels), len(labels) // (SHOWN + 1) + 1)
    names = [textwrap.fill(text.printable(labels[i])[:60], 20) for i in ticks]
    slanted = len(ticks) > 2 and max(map(len, names)) > 5
    slant: dict[str, Any] = (
        {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    )
    ax.set_xticks(ticks, names, parse_math=False, **slant)
    ax.set_yticks(ticks, names, parse_math=False)
    down, across = axis_names(rows)
    ax.set(ylabel=f"{down} label", xlabel=f"{across} label")
    if len(labels) <= 20:
        number = text.proportion if normalize else text.count
        for (i, j), shade in np.ndenumerate(shades):
            colour, size = "white" if shade > 0.55 else "black", 11 if len(labels) < 5 else 8
            ax.text(j, i, number(matrix.item(i, j)), ha="center", va="center", c=colour, size=size)
    return ax
