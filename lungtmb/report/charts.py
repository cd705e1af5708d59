"""The kinds of chart that the report draws, in one style."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lungtmb.evaluation.tmb import CHANCE_AUC
from lungtmb.report.wording import NamedTarget, interval, number

WIDTH_INCHES = 9.0
LEGEND_LINE_INCHES = 0.18
INK, GREY = "#1d2733", "#8a939e"
# From Okabe and Ito's colour-blind-safe scheme; the markers serve in black and white.
SUBSET_COLORS = {"development": GREY, "test": "#0072B2", "unseen_sites": "#D55E00"}
SUBSET_MARKERS = {"development": "D", "test": "o", "unseen_sites": "s"}
MODEL_COLORS = [INK, "#56B4E9", "#0072B2", "#E69F00", "#D55E00", "#009E73", "#CC79A7"]
STYLE: Any = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "text.color": INK,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
    "text.parse_math": False,  # a `$` in a user's name is a dollar
    "svg.fonttype": "none",
    "svg.hashsalt": "lungtmb",  # otherwise identifiers inside an SVG are random
}


def panels(
    count: int, per_row: int, height: float, width: float | None = None
) -> tuple[Figure, list[Axes]]:
    """A figure with `count` empty panels, and those panels.

    Sizes are one panel's, in inches. By default a full row is as wide as the page.
    """
    columns, rows = min(count, per_row), math.ceil(count / per_row)
    size = (columns * (width or WIDTH_INCHES / per_row), rows * height + 0.3)
    figure = Figure(size, layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def unit_squares(
    titles: Sequence[str], x: str, y: str, legend_lines: int = 0
) -> tuple[Figure, list[Axes]]:
    """Panels from 0 to 1, each with its diagonal, and with room for a `legend_below`."""
    figure, squares = panels(len(titles), 2, 3.9 + LEGEND_LINE_INCHES * legend_lines)
    for axes, title in zip(squares, titles, strict=True):
        axes.plot([0, 1], [0, 1], ":", color=GREY, linewidth=0.8)
        limits, ticks = (-0.02, 1.02), [0, 0.5, 1]
        axes.set(xlim=limits, ylim=limits, xticks=ticks, yticks=ticks)
        axes.set(title=title, xlabel=x, ylabel=y)
    return figure, squares


def legend_below(axes: Axes) -> None:
    """Puts a panel's legend under its axis label, where it can cover no curve."""
    axes.legend(loc="upper left", bbox_to_anchor=(0, -0.15), borderaxespad=0, borderpad=0)


def points_with_intervals(
    axes: Axes, x: pd.Series, rows: pd.DataFrame, subset: str, label: str
) -> None:
    """Draws estimates at `x` with their intervals, in the subset's colour and marker."""
    color = SUBSET_COLORS[subset]
    axes.vlines(x, rows.ci_low, rows.ci_high, color, linewidth=1, alpha=0.5)
    axes.plot(x, rows.value, marker=SUBSET_MARKERS[subset], color=color, label=label)


def forest(values: pd.DataFrame, target: NamedTarget) -> Figure:
    """AUCs with intervals and counts: a line for each model and a panel for each subset."""
    names, subsets = list(values.model.unique()), values.subset.unique()
    figure, plots = panels(len(subsets), len(subsets), 0.27 * len(names) + 0.7)
    lowest = min(0.4, values.ci_low.min()) - 0.02
    for axes, subset in zip(plots, subsets, strict=True):
        rows = values[values.subset == subset]
        y, color = rows.model.map(names.index), SUBSET_COLORS[subset]
        axes.axvline(0.5, linestyle=":", color=GREY, linewidth=0.8)
        axes.hlines(y, rows.ci_low, rows.ci_high, color)
        axes.plot(rows.value, y, SUBSET_MARKERS[subset], color=color)
        axes.set(title=target.label(subset), xlabel="AUC", xlim=(lowest, 1.01))
        axes.set_ylim(len(names) - 0.5, -0.5)
        labels = [target.model_label(name) if axes is plots[0] else "" for name in names]
        axes.set_yticks(range(len(names)), labels)
        axes.spines.left.set_visible(False)
        axes.tick_params(left=False)
        for height, row in zip(y, rows.to_dict("records"), strict=True):
            text = (
                f"{number(row['value'])} {interval(row['ci_low'], row['ci_high'], null=CHANCE_AUC)}"
            )
            text += f", n = {row['cases']}"
            axes.text(1.03, height, text, va="center", transform=axes.get_yaxis_transform())
    return figure


def heatmap(axes: Axes, matrix: pd.DataFrame, colors: str, lowest: float) -> None:
    """Draws values from `lowest` to 1. Missing ones are grey, and those near 0 have no text."""
    axes.set_facecolor("#e3e6ea")
    axes.pcolormesh(matrix.to_numpy(float), cmap=colors, vmin=lowest, vmax=1)
    axes.set_xticks(np.arange(matrix.shape[1]) + 0.5, matrix.columns, rotation=40, ha="right")
    axes.set_yticks(np.arange(len(matrix)) + 0.5, matrix.index)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    size = min(7.5, 70 / len(matrix))
    for (row, column), value in np.ndenumerate(matrix.to_numpy(float)):
        if abs(value) >= 0.005:
            color = "white" if abs(value) > 0.6 else INK
            centred: Any = {"ha": "center", "va": "center", "in_layout": False}
            axes.text(column + 0.5, row + 0.5, number(value), color=color, size=size, **centred)
