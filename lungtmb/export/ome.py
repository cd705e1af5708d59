"""Writes the pattern map as a pyramidal OME-TIFF."""

from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import tifffile

from lungtmb.export.view import SlideView
from lungtmb.pipeline.files import replacing
from lungtmb.slides.palette import NOT_TISSUE_COLOR, palette_bytes
from lungtmb.slides.settings import CELL_PX

TILE_PX = 256
CLASSES_NAMESPACE = "lungtmb/classes"
UM_PER_CM = 10_000


def write_ome_tiff(path: Path, view: SlideView) -> None:
    """Lossless RGB, since OME has no place for a palette. An annotation names each colour."""
    palette = np.frombuffer(palette_bytes(view.colors.values()), np.uint8).reshape(-1, 3)
    levels = [view.required_map()]
    while max(levels[-1].shape) > TILE_PX:
        levels.append(levels[-1][::2, ::2])  # an average of two classes would be neither
    with replacing(path) as scratch, tifffile.TiffWriter(scratch, ome=True) as file:
        for depth, level in enumerate(levels):
            px_per_cm = UM_PER_CM / (CELL_PX * 2**depth)
            file.write(
                palette[level],
                photometric="rgb",
                tile=(TILE_PX, TILE_PX),
                compression="zlib",
                resolution=(px_per_cm, px_per_cm),
                resolutionunit="centimeter",
                subfiletype=tifffile.FILETYPE.REDUCEDIMAGE if depth else None,
                subifds=None if depth else len(levels) - 1,
                metadata=None if depth else _metadata(view),
            )


def _metadata(view: SlideView) -> dict[str, Any]:
    names = {color: name for name, color in view.colors.items()} | {NOT_TISSUE_COLOR: "no tissue"}
    return {
        "axes": "YXS",
        "UUID": str(uuid4()),  # tifffile's own holds this computer's network address and the time
        "Name": f"Pattern map: {view.marking}" if view.marking else "Pattern map",
        "Description": view.notice,
        "PhysicalSizeX": CELL_PX,  # OME's default unit is µm
        "PhysicalSizeY": CELL_PX,
        "MapAnnotation": {"Namespace": CLASSES_NAMESPACE, **names},
    }
