"""A slide's usual tissue colour, and how far that lies from the colour of other slides."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from lungtmb.settings import Settings
from lungtmb.slides.tissue.masks import Mask

LAB_COLUMNS = ["lab_l", "lab_a", "lab_b"]
USUAL_SHARE = 0.95


def tissue_color(overview: Image.Image, tissue: Mask) -> list[float] | None:
    """The median of each CIELAB channel over the tissue, if there is any."""
    covered = cv2.resize(tissue * np.uint8(255), overview.size, interpolation=cv2.INTER_AREA)
    pixels = np.asarray(overview)[covered > covered.max() / 2]
    if not len(pixels):
        return None
    lab = cv2.cvtColor(pixels[None] / np.float32(255), cv2.COLOR_RGB2Lab)[0]
    return [round(float(channel), 2) for channel in np.median(lab, axis=0)]


class ColorReference(Settings):
    """The usual tissue colour of many slides. It keeps nothing of any single one."""

    lab: tuple[float, float, float]
    usual_distance: float  # within which USUAL_SHARE of the slides lie
    slides: int

    @classmethod
    def of(cls, colors: ArrayLike) -> "ColorReference":
        """The reference for `colors`, which has a row from `tissue_color` for each slide."""
        rows = np.asarray(colors, float)
        center = rows.mean(axis=0)
        usual = np.quantile(np.linalg.norm(rows - center, axis=1), USUAL_SHARE)
        return cls(
            lab=tuple(center.round(2).tolist()),
            usual_distance=round(float(usual), 2),
            slides=len(rows),
        )

    def distance(self, color: Sequence[float]) -> float:
        """How far a CIELAB colour lies from the usual one, as CIE76 delta E."""
        return round(float(np.linalg.norm(np.subtract(color, self.lab))), 2)
