"""The colour of a picture's bare glass, and what it tells of the scan. Units are grey levels."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_NOISE = 4  # between neighbouring pixels of glass
CLEAR_DARKEST, CLEAR_TINT = 180, 20  # any even pixel within these is glass
DARKEST_GLASS, MAX_TINT = 120, 35  # and a picture's background within these
MAX_YELLOWING = 70  # the blue that old mountant may absorb
FADED_DARKEST = 160  # a pink this pale may be a field full of faded eosin
WIDE_SHARE = 0.4  # of a picture; tissue is never of one even colour over so much
EDGE_SHARE = 0.75  # nor along so much of one edge, as the glass around a section is
LEAST_GLASS_SHARE, LEAST_BACKGROUND_SHARE, LEAST_SPECIMEN_SHARE = 0.02, 0.04, 0.001
FEWEST_PIXELS = 100  # fewer could be alike by chance
SPECIMEN_CONTRAST = 25
BLACK_LEVEL, LIT_LEVEL, SATURATED = 40, 150, 250
NO_CHROMA, GLASS_CHROMA, TISSUE_CHROMA = 128, 20, 40  # Cb and Cr, and how far they stray

Color = tuple[float, ...]  # red, green and blue
Pixels = NDArray[np.int16]  # a row for each


def glass_color(rgb: NDArray[np.uint8]) -> Color | None:
    """The colour of the glass, or None if no glass of a credible colour shows."""
    return _Sample(rgb).glass()


def is_dark_field(rgb: NDArray[np.uint8]) -> bool:
    """Whether the picture is of a fluorescence or other dark-field scan.

    Fluorescence glows on black. A scan that is only padded with black also shows lit glass.
    """
    pixels = _Sample(rgb).pixels
    black, lit = pixels.max(axis=1) < BLACK_LEVEL, pixels.min(axis=1) > LIT_LEVEL
    return bool(black.sum() > len(pixels) / 4 and lit.sum() < len(pixels) / 50)


def color_fault(rgb: NDArray[np.uint8]) -> str | None:
    """Why these cannot be the true colours of a bright-field scan, with the remedy."""
    sample = _Sample(rgb)
    if sample.glass():
        return None
    if background := sample.background():
        red, green, blue = background
        seen = f"its glass is RGB ({red:.0f}, {green:.0f}, {blue:.0f}), far from white"
        chroma = max(abs(green - NO_CHROMA), abs(blue - NO_CHROMA))
        if red >= CLEAR_DARKEST and chroma <= GLASS_CHROMA:
            return _mislabelled(seen, "YCbCr", "RGB")
        if min(red, blue) >= SATURATED and green < CLEAR_DARKEST:
            return _mislabelled(seen, "RGB", "YCbCr")
        faded = red > max(green, blue) and min(green, blue) >= FADED_DARKEST
        is_bare = not faded or sample.is_wide(background) or sample.lines_an_edge(background)
        if is_bare and not sample.may_be_stain(background):
            return (
                f"{seen}, so its colour space, white balance or exposure is wrong; "
                "export it again from the scanner's own file, or scan it again"
            )
    if _varies_like_ycbcr(sample.pixels):
        return _mislabelled("its colours are not those of any stain", "YCbCr", "RGB")
    return None


class _Sample:
    """Some of a picture's pixels. Pure white is left out, as it was usually never scanned."""

    def __init__(self, rgb: NDArray[np.uint8]) -> None:
        step = 1 + max(rgb.shape) // 256
        pixels = rgb[::step, :-1:step].astype(np.int16)
        even = np.abs(pixels - rgb[::step, 1::step]).max(axis=-1) <= MAX_NOISE
        scanned = pixels.min(axis=-1) < 255
        self.pixels, self._even, self._count = pixels[scanned], pixels[scanned & even], even.size
        self._edges = rgb[0], rgb[-1], rgb[:, 0], rgb[:, -1]

    def glass(self) -> Color | None:
        clear = self._even[_is_grey_or_yellowed(self._even, CLEAR_DARKEST, CLEAR_TINT)]
        tinted = self.background()
        if len(clear) > LEAST_GLASS_SHARE * self._count:
            usual = _usual(clear)
            if not (tinted and self._outshines(tinted, usual)):
                return usual
        if tinted and _is_grey_or_yellowed(tinted, DARKEST_GLASS, MAX_TINT):
            return None if self.may_be_stain(tinted) else tinted
        return None

    def background(self) -> Color | None:
        """An even colour of any hue, with nothing brighter and something darker lying on it."""
        if not len(self._even):
            return None
        brightest = np.quantile(self.pixels.max(axis=1), 1 - LEAST_GLASS_SHARE)
        bright = self._even[self._even.max(axis=1) >= brightest - 3 * MAX_NOISE]
        if not len(bright):
            return None
        color = _usual(bright)
        specimen = (color - self.pixels).max(axis=1) > SPECIMEN_CONTRAST
        fewest = max(LEAST_BACKGROUND_SHARE * len(self.pixels), FEWEST_PIXELS)
        enough = _alike(bright, color) > fewest
        return color if enough and specimen.mean() > LEAST_SPECIMEN_SHARE else None

    def is_wide(self, color: Color) -> bool:
        return _alike(self._even, color) > WIDE_SHARE * len(self.pixels)

    def lines_an_edge(self, color: Color) -> bool:
        return any(_alike(edge, color) > EDGE_SHARE * len(edge) for edge in self._edges)

    def may_be_stain(self, color: Color) -> bool:
        """Whether it is pink or purple, beside pure white that may itself be the glass."""
        red, green, blue = color
        return green < min(red, blue) and len(self.pixels) < (1 - LEAST_GLASS_SHARE) * self._count

    def _outshines(self, tinted: Color, grey: Color) -> bool:
        """Whether `grey` is only what lies on tinted glass, as pale pink tissue does on green."""
        colored = not _is_grey_or_yellowed(tinted, CLEAR_DARKEST, CLEAR_TINT)
        return colored and self.is_wide(tinted) and bool(np.greater(tinted, grey).all())


def _is_grey_or_yellowed(colors: ArrayLike, darkest: int, tint: int) -> NDArray[np.bool_]:
    red, green, blue = np.transpose(colors)
    as_new = np.array([red, green, blue + np.clip(green - blue, 0, MAX_YELLOWING)])
    return np.asarray((as_new.min(axis=0) >= darkest) & (np.ptp(as_new, axis=0) <= tint))


def _alike(pixels: NDArray[np.integer], color: Color) -> int:
    return int((np.abs(pixels - color).max(axis=1) <= MAX_NOISE).sum())


def _usual(pixels: Pixels) -> Color:
    return tuple(np.median(pixels, axis=0).tolist())


def _varies_like_ycbcr(pixels: Pixels) -> bool:
    """For a field without glass. Stains vary most in green, where Cb would hardly vary."""
    if len(pixels) < FEWEST_PIXELS:
        return False
    low, high = np.quantile(pixels, [0.02, 0.98], axis=0)
    red_range, green_range, blue_range = high - low
    near_neutral = max(NO_CHROMA - low[1], high[1] - NO_CHROMA) <= TISSUE_CHROMA
    return bool(near_neutral and red_range > max(2 * green_range, blue_range, SPECIMEN_CONTRAST))


def _mislabelled(seen: str, stored: str, labelled: str) -> str:
    return (
        f"{seen}: its colour space seems to be {stored} but is read as {labelled}, which is a "
        "converter's fault; use the scanner's own file, or convert it again with another program"
    )
