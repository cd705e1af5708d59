"""What a sketch is made of, and the colours that haematoxylin and eosin give it."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from lungtmb.synthetic.streams import random_stream


class Material(IntEnum):
    AIR = 0
    STROMA = 1
    COLLAGEN = 2
    BLOOD = 3
    DEBRIS = 4
    CYTOPLASM = 5
    MEMBRANE = 6
    TUMOR_NUCLEUS = 7
    CHROMATIN = 8
    BENIGN_NUCLEUS = 9
    LYMPHOCYTE = 10


SHADES = 16  # of each material, so that a material and its shade fit in one byte
GLASS_LEVEL = 244
# Optical density in red, green and blue for a unit of haematoxylin, and of eosin.
DYE_DENSITIES = np.array([[0.68, 0.86, 0.36], [0.09, 0.80, 0.33]])
SITE_SPREAD = 0.16
SLIDE_SPREAD = 0.04


def slide_dyes(seed: int, site: str, slide_id: str) -> NDArray[np.float64]:
    """`DYE_DENSITIES` as one laboratory stained one slide."""
    dyes = DYE_DENSITIES
    for name, spread in ((site, SITE_SPREAD), (slide_id, SLIDE_SPREAD)):
        rng = random_stream(seed, name, "stain")
        strength, hue = rng.uniform(-spread, spread, (2, 1)), rng.uniform(-spread, spread, (2, 3))
        dyes = dyes * np.exp(strength + hue / 2)
    return dyes


def palette(dyes: NDArray[np.float64], atypia: float) -> NDArray[np.uint8]:
    """256 RGB colours, indexed by `material * SHADES + shade`."""
    uptake = {  # of haematoxylin and of eosin
        Material.STROMA: (0.04, 0.36),
        Material.COLLAGEN: (0.05, 0.68),
        Material.BLOOD: (0.10, 1.70),
        Material.DEBRIS: (0.10, 0.85),
        Material.CYTOPLASM: (0.20, 0.42),
        Material.MEMBRANE: (0.26, 0.56),
        Material.TUMOR_NUCLEUS: (0.9 + 0.65 * atypia, 0.25),
        Material.CHROMATIN: (1.4 + 0.8 * atypia, 0.35),
        Material.BENIGN_NUCLEUS: (1.25, 0.25),
        Material.LYMPHOCYTE: (1.95, 0.10),
    }
    densities = np.zeros((256 // SHADES, SHADES, 3))
    for material, amounts in uptake.items():
        densities[material] = np.outer(np.linspace(0.65, 1.35, SHADES), amounts @ dyes)
    return np.asarray(GLASS_LEVEL * np.exp(-densities), np.uint8).reshape(256, 3)
