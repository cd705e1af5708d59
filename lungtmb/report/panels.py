"""A figure as a grid of plots, and its drawing for a page or for a phone.

A plot has a fixed size, and the figure grows to hold the text around it. So that text is measured
once, where matplotlib's own layouts would measure it three times for each drawing.
"""

import io
from collections.abc import Callable, Sequence
from functools import cached_property
from textwrap import fill, wrap
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from numpy.typing import NDArray

# The text of an A4 page is this wide, and half of it fills a phone's screen. So the same size of
# text serves in both, once the plots are stacked.
WIDTH_INCHES = 7.5
NARROW_INCHES = WIDTH_INCHES / 2
GAP_INCHES = 0.1
LETTERS_PER_INCH = 15
LEGEND_LETTERS = 44  # on a line under a plot
SMALL_POINTS = 8  # no text is smaller
INK, GREY = "#1d2733", "#8a939e"
STYLE: Any = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.titley": 1,  # or each drawing would search for a title's place
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "text.color": INK,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
    "text.hinting": "no_hinting",  # or its width would depend on the resolution
    "text.parse_math": False,  # a `$` in a user's name is a dollar
    "svg.fonttype": "none",
    "svg.hashsalt": "lungtmb",  # otherwise identifiers inside an SVG are random
}
# Without a date or a version in them, equal figures are equal files.
FORMATS: dict[str, dict[str, Any]] = {
    "svg": {"metadata": {"Date": None, "Creator": None}},
    "png": {"metadata": {"Software": None}, "dpi": 180},
    "webp": {"dpi": 220},  # in place of PNG, for a phone
}


class Frame(NamedTuple):
    """The text above and below a figure, with which its file can stand alone."""

    title: str
    subtitle: str
    notice: str


class Drawing(NamedTuple):
    """A figure as the bytes of an image file."""

    content: bytes
    format: str
    inches: Sequence[float]  # its width and height


class Panels:
    """A figure of `count` empty `plots`, each of this size in inches without its text."""

    def __init__(self, count: int, per_row: int, width: float, height: float) -> None:
        self.figure = Figure((1, 1))  # which makes its coordinates inches; a file is cut to fit
        FigureCanvasAgg(self.figure)
        self.plots = [self.figure.add_axes((0, 0, width, height)) for _ in range(count)]
        self.legend: dict[str, Artist] = {}  # by label, to go under all the plots
        self.per_row, self._size = min(count, per_row), (width, height)

    @property
    def per_narrow_row(self) -> int:
        """How many plots stand side by side on a phone."""
        return max(1, min(self.per_row, int(NARROW_INCHES / self._size[0])))

    def draw(self, per_row: int, frame: Frame, format: str) -> Drawing:
        """The image file of the figure, with this many plots in each row."""
        width, height = self._arrange(per_row)
        around = self._surround(width, height, frame)
        boxes = [Bbox([[0, -height], [width, 0]]), *map(self._box, around)]
        bounds, file = Bbox.union(boxes).padded(0.05), io.BytesIO()
        self.figure.savefig(file, format=format, bbox_inches=bounds, **FORMATS[format])
        for each in around:
            each.remove()
        return Drawing(file.getvalue(), format, (bounds.width, bounds.height))

    @cached_property
    def _margins(self) -> NDArray[np.float64]:
        """How far each plot's text reaches to its left, below, to its right and above."""
        boxes = np.array([self._box(plot).extents for plot in self.plots])
        return np.hstack([-boxes[:, :2], boxes[:, 2:] - self._size]).clip(min=0)

    def _arrange(self, per_row: int) -> tuple[float, float]:
        """Sets the plots in rows, from the origin downwards. Returns the size of them all."""
        width, height = self._size
        empty = -len(self.plots) % per_row
        grid = np.pad(self._margins, ((0, empty), (0, 0))).reshape(-1, per_row, 4)
        (left, _, right, _), (_, below, _, above) = grid.max(axis=0).T, grid.max(axis=1).T
        ends_x = np.cumsum(left + width + right + GAP_INCHES) - GAP_INCHES
        ends_y = np.cumsum(above + height + below + GAP_INCHES) - GAP_INCHES
        for index, plot in enumerate(self.plots):
            row, column = divmod(index, per_row)
            x, y = ends_x[column] - right[column] - width, below[row] - ends_y[row]
            plot.set_position((x, y, width, height))
        return ends_x[-1], ends_y[-1]

    def _surround(self, width: float, height: float, frame: Frame) -> list[Artist]:
        """The titles above the plots, and under them the legend and then the notice."""
        figure, bottom = self.figure, -height - GAP_INCHES
        letters = int(max(width, NARROW_INCHES) * LETTERS_PER_INCH)
        lines, title = wrap(frame.subtitle, letters), fill(frame.title, int(0.75 * letters))
        above = (12 + 11 * len(lines)) / 72
        around: list[Artist] = [figure.text(0, above, title, size=10, weight="bold", va="bottom")]
        if lines:
            around.append(figure.text(0, 9 / 72, "\n".join(lines), va="bottom"))
        if self.legend:
            legend = figure.legend(
                list(self.legend.values()),
                [fill(label, LEGEND_LETTERS) for label in self.legend],
                ncols=max(1, letters // (6 + min(LEGEND_LETTERS, max(map(len, self.legend))))),
                loc="upper center",
                bbox_to_anchor=(width / 2, -height),
                bbox_transform=figure.transFigure,
            )
            around.append(legend)
            bottom = self._box(legend).y0 - GAP_INCHES / 2
        small: Any = {"size": SMALL_POINTS, "color": "#a33a00", "ha": "right", "va": "top"}
        return [*around, figure.text(width, bottom, frame.notice, **small)]

    def _box(self, artist: Artist) -> Bbox:
        """Where an artist lies with all its text, in inches."""
        box: Any = artist.get_tightbbox()
        return Bbox(box.get_points() / self.figure.dpi)


def wide_and_narrow(
    chart: Callable[[], Panels], narrow: Callable[[], Panels] | None, frame: Frame, format: str
) -> list[Drawing]:
    """A chart's drawing for a page and, unless that will do, the one for a phone.

    On a phone the same plots are stacked, unless there is a `narrow` chart to take their place.
    """
    with matplotlib.style.context(STYLE, after_reset=True):
        panels = chart()
        drawings = [panels.draw(panels.per_row, frame, format)]
        if narrow or panels.per_narrow_row < panels.per_row:
            panels, format = narrow() if narrow else panels, format.replace("png", "webp")
            drawings.append(panels.draw(panels.per_narrow_row, frame, format))
    return drawings
