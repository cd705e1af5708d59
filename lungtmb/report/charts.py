"""The kinds of chart that the report draws from numbers.

They take tables and finished text, and nothing of a study, so that a drawing in the work store
depends on little code.
"""

from collections.abc import Mapping, Sequence
from textwrap import fill, wrap
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.transforms import ScaledTranslation

from lungtmb.report.panels import GREY, INK, LEGEND_LETTERS, SMALL_POINTS, WIDTH_INCHES, Panels
from lungtmb.report.wording import number

LABEL_LETTERS = 24  # on a line beside a plot
# Widths of plots without their text: one of two in a row, or on a phone, and one alone in a row.
HALF_INCHES, WHOLE_INCHES = 3.05, 5.4
HEATMAP_SQUARE_INCHES, HEATMAP_LABELS_INCHES = 0.29, 1.1
PALE = "#e3e6ea"
DOTTED: Any = {"linestyle": ":", "color": GREY, "linewidth": 0.8}
# From Okabe and Ito's colour-blind-safe scheme; the markers serve in black and white.
SUBSET_COLORS = {"development": GREY, "test": "#0072B2", "unseen_sites": "#D55E00"}
SUBSET_MARKERS = {"development": "D", "test": "o", "unseen_sites": "s"}
MODEL_COLORS = [INK, "#56B4E9", "#0072B2", "#E69F00", "#D55E00", "#009E73", "#CC79A7"]
MODEL_MARKERS = "os^DvPX"  # filled for the first seven curves of a panel, and then hollow
MOST_CURVES = 12  # in one panel
MARKERS_IN_A_PANEL = 36
FEATURED_LINES = [("#0072B2", "-"), ("#E69F00", "-.")]  # the primary model, and its baseline
PART_COLORS = {"training": GREY, "validation": SUBSET_COLORS["test"]}


class Curve(NamedTuple):
    """One model's ROC curve in one panel."""

    number: int  # of the model within the figure, which sets its colour and marker
    name: str
    result: str  # for the legend
    points: pd.DataFrame  # with `false_positive_rate` and `sensitivity`


class Series(NamedTuple):
    """One subset's estimates along an axis."""

    subset: str  # which sets their colour and marker
    label: str
    points: pd.DataFrame  # with `x`, `value`, `ci_low` and `ci_high`


def roc_panels(by_title: dict[str, list[Curve]]) -> Panels:
    """ROC curves, which can be told apart without colour and where they coincide.

    Each has a marker of its own. The curves take turns to place one on a series of lines that cross
    the diagonal, so no marker hides another. A later curve is also thinner than the one beneath.
    """
    panels = _unit_squares(list(by_title), "1 \N{MINUS SIGN} specificity", "Sensitivity")
    count = 1 + max(curve.number for curves in by_title.values() for curve in curves)
    turns = np.linspace(0.1, 1.9, count * min(6, MARKERS_IN_A_PANEL // count))
    widths = np.linspace(2.4, 0.8, count)
    for axes, curves in zip(panels.plots, by_title.values(), strict=True):
        for curve in curves:
            x, y = curve.points.false_positive_rate, curve.points.sensitivity
            is_hollow, index = divmod(curve.number, len(MODEL_COLORS))
            color, own = MODEL_COLORS[index], turns[curve.number :: count]
            line: Any = {"color": color, "linewidth": widths[curve.number]}
            marker: Any = {"marker": MODEL_MARKERS[index], "markersize": 6.5}
            marker |= {"mfc": "white" if is_hollow else color, "mec": color if is_hollow else INK}
            marker |= {"markeredgewidth": 1.2 if is_hollow else 0.5}
            axes.plot(x, y, **line)
            places = np.interp(own, x + y, x), np.interp(own, x + y, y)
            axes.plot(*places, linestyle="", zorder=3, **marker)
            # A legend leaves out a label that starts with an underscore.
            axes.plot([], [], label=" " + "\n ".join(_legend_lines(curve)), **line, **marker)
        _legend_below(axes)
    return panels


def forest(values: pd.DataFrame, narrow: bool = False) -> Panels:
    """AUCs with intervals and counts: a line for each model and a panel for each subset.

    `values` also has each model's `label`, each subset's `title` and each AUC's `text`. A `narrow`
    figure has its panels in a column, and each line's text above it.
    """
    names, subsets = dict(zip(values.model, values.label, strict=True)), values.subset.unique()
    labels = [wrap(label, LEGEND_LETTERS if narrow else LABEL_LETTERS) for label in names.values()]
    if narrow:  # a long last line would run into the estimate
        labels = [lines + [""] * (len(lines[-1]) > LABEL_LETTERS) for lines in labels]
    # In lines of text. A narrow row has its interval at the bottom, and a wide one in the middle.
    heights = np.array([len(lines) + (1.3 if narrow else 0.8) for lines in labels])
    levels = dict(zip(names, heights.cumsum() - (0.7 if narrow else heights / 2), strict=True))
    # A wide row has room for the names, and for each estimate with any count of its own.
    beside = 1.7 if values.groupby("subset").cases.nunique().max() > 1 else 1.2
    width = 3.55 if narrow else (WIDTH_INCHES - 1.5) / len(subsets) - beside
    panels = Panels(len(subsets), len(subsets), width, 0.14 * heights.sum() + 0.15)
    lowest = min(0.4, values.ci_low.min()) - 0.02
    for axes, subset in zip(panels.plots, subsets, strict=True):
        rows = values[values.subset == subset]
        y, color = rows.model.map(levels), SUBSET_COLORS[subset]
        axes.axvline(0.5, **DOTTED)
        axes.hlines(y, rows.ci_low, rows.ci_high, color)
        axes.plot(rows.value, y, SUBSET_MARKERS[subset], color=color)
        counts = [f", n = {cases}" for cases in rows.cases]
        shared = counts[0] if len(set(counts)) == 1 else ""  # said once, to leave the plot room
        axes.set(title=rows.title.iloc[0] + shared, xlabel="AUC", yticks=[])
        axes.set(xlim=(lowest, 1.01), ylim=(heights.sum(), 0))
        axes.spines.left.set_visible(False)
        if narrow:  # or an interval could be taken for that of the name below it
            axes.hlines(heights.cumsum(), lowest, 1.01, PALE, linewidth=0.8)
        across: Any = {"transform": axes.get_yaxis_transform()}
        for level, estimate, count in zip(y, rows.text, counts, strict=True):
            text = estimate + count.removeprefix(shared)
            if narrow:
                axes.text(1, level - 0.3, text, ha="right", va="bottom", **across)
            else:
                axes.text(1.03, level, text, va="center", **across)
        for level, lines in zip(levels.values(), labels, strict=True):
            label = "\n".join(lines)
            if narrow:  # with a backing, over the dotted line
                backing = {"facecolor": "white", "edgecolor": "none", "pad": 0}
                axes.text(0, level - 0.3, label, va="bottom", bbox=backing, zorder=2, **across)
            elif axes is panels.plots[0]:
                axes.text(-0.03, level, label, ha="right", va="center", **across)
    return panels


def calibration_panels(by_title: Mapping[str, Sequence[Series]], observed: str) -> Panels:
    """For each model, the `observed` shares against the predicted ones."""
    panels = _unit_squares(list(by_title), "Predicted probability", observed)
    for axes, series in zip(panels.plots, by_title.values(), strict=True):
        _points_with_intervals(axes, series)
        if series:
            _legend_below(axes)
    return panels


def decision_panels(by_title: Mapping[str, pd.DataFrame], labels: dict[str, str], x: str) -> Panels:
    """For each subset, the net benefit of the models that have `labels`, and of plain rules."""
    panels = Panels(len(by_title), 2, HALF_INCHES, 2.45)
    for axes, (title, rows) in zip(panels.plots, by_title.items(), strict=True):
        for (model, label), (color, dashes) in zip(labels.items(), FEATURED_LINES, strict=False):
            curve = rows[rows.model == model]
            (panels.legend[label],) = axes.plot(curve.cut, curve.value, dashes, color=color)
            axes.fill_between(curve.cut, curve.ci_low, curve.ci_high, color=color, alpha=0.13, lw=0)
        (everyone,) = axes.plot(curve.cut, curve.testing_everyone, "--", color=GREY)
        no_one = axes.axhline(0, **DOTTED | {"color": INK})
        panels.legend |= {"Test everyone": everyone, "Test no one": no_one}
        top = 1.1 * max(rows.ci_high.max(), rows.testing_everyone.max(), 0.05)
        axes.set(xlim=(0, rows.cut.max()), ylim=(-top / 4, top))
        axes.set(title=title, xlabel=x, ylabel="Net benefit")
    return panels


def loss_curves(points: pd.DataFrame, narrow: bool = False) -> Panels:
    """Each network's training and validation loss by step."""
    panels, lines = Panels(1, 1, HALF_INCHES if narrow else WHOLE_INCHES, 2.4), {}
    (axes,) = panels.plots
    for (part, _), rows in points.groupby(["part", "member"]):
        (lines[part],) = axes.plot(rows.step, rows.loss, ".-", color=PART_COLORS[part])
    axes.legend(lines.values(), lines.keys())
    axes.set(xlabel="Step", ylabel="Cross-entropy")
    return panels


def titration_curves(series: Sequence[Series], narrow: bool = False) -> Panels:
    """Each subset's AUC by the percentage of the training cases that was used."""
    panels = Panels(1, 1, HALF_INCHES if narrow else WHOLE_INCHES, 2.4)
    (axes,) = panels.plots
    _points_with_intervals(axes, series)
    axes.axhline(0.5, **DOTTED)
    axes.set(xlabel="Training cases used (%)", ylabel="AUC")
    handles, labels = axes.get_legend_handles_labels()
    panels.legend |= zip(labels, handles, strict=True)
    return panels


def heatmaps(
    by_title: Mapping[str, pd.DataFrame], colors: str, lowest: float, x: str = "", y: str = ""
) -> Panels:
    """Square matrices from `lowest` to 1. Missing values are grey, and those near 0 lack text."""
    square = HEATMAP_SQUARE_INCHES + (0.025 if lowest < 0 else 0)  # with room for a minus sign
    side = max(2.3, square * max(map(len, by_title.values())))
    per_row = max(1, int(WIDTH_INCHES / (side + HEATMAP_LABELS_INCHES)))
    panels = Panels(len(by_title), per_row, side, side)
    centred: Any = {"ha": "center", "va": "center", "in_layout": False, "size": SMALL_POINTS}
    for axes, (title, matrix) in zip(panels.plots, by_title.items(), strict=True):
        axes.set(title=title, xlabel=x, ylabel=y, facecolor=PALE)
        axes.pcolormesh(matrix.to_numpy(float), cmap=colors, vmin=lowest, vmax=1)
        axes.set_xticks(np.arange(len(matrix)) + 0.5, matrix.columns, rotation=40, ha="right")
        axes.set_yticks(np.arange(len(matrix)) + 0.5, matrix.index)
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        for (row, column), value in np.ndenumerate(matrix.to_numpy(float)):
            if abs(value) >= 0.005:
                text = number(value).replace("0.", ".").replace("1.00", "1")
                color = "white" if abs(value) > 0.6 else INK
                axes.text(column + 0.5, row + 0.5, text, color=color, **centred)
    return panels


def _unit_squares(titles: Sequence[str], x: str, y: str) -> Panels:
    """Plots from 0 to 1, each with its diagonal."""
    panels = Panels(len(titles), 2, HALF_INCHES, HALF_INCHES)
    for axes, title in zip(panels.plots, titles, strict=True):
        axes.plot([0, 1], [0, 1], **DOTTED)
        limits, ticks = (-0.02, 1.02), [0, 0.5, 1]
        axes.set(xlim=limits, ylim=limits, xticks=ticks, yticks=ticks)
        axes.set(title=fill(title, LEGEND_LETTERS), xlabel=x, ylabel=y)
    return panels


def _legend_below(axes: Axes) -> None:
    """Puts a plot's legend under its axis label, where it can cover no curve."""
    below = axes.transAxes + ScaledTranslation(-0.25, -0.5, axes.figure.dpi_scale_trans)
    axes.legend(
        loc="upper left", bbox_to_anchor=(0, 0), bbox_transform=below, borderaxespad=0, borderpad=0
    )


def _points_with_intervals(axes: Axes, series: Sequence[Series]) -> None:
    for subset, label, rows in series:
        color = SUBSET_COLORS[subset]
        axes.vlines(rows.x, rows.ci_low, rows.ci_high, color, linewidth=1, alpha=0.5)
        axes.plot(rows.x, rows.value, marker=SUBSET_MARKERS[subset], color=color, label=label)


def _legend_lines(curve: Curve) -> list[str]:
    whole = f"{curve.name} {curve.result}"
    if len(whole) <= LEGEND_LETTERS:
        return [whole]
    return [*wrap(curve.name, LEGEND_LETTERS), *wrap(curve.result, LEGEND_LETTERS)]
