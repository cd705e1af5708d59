"""Writes the pattern map for QuPath: as regions in GeoJSON, and as a pyramidal OME-TIFF.

A region is joined by the edges of its patches, not by corners. Its rings never cross or touch
themselves, so the regions of one class make a valid multipolygon without any repair.
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from uuid import uuid4

import cv2
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ImageColor
from pydantic_core import to_json

from lungtmb.export.view import SlideView
from lungtmb.pipeline.files import replacing
from lungtmb.slides.annotations.confirmation import MAP_TAG
from lungtmb.slides.annotations.names import MAP_NAMESPACE
from lungtmb.slides.settings import NOT_TISSUE_COLOR, PATCH_PX, palette_bytes

Ring = NDArray[np.intp]  # rows of x and y in patches, with the first row again at the end
DECIMALS = 2  # of a pixel, which is as fine as QuPath keeps
# Few objects keep QuPath's list short. Small ones let it skip those that are out of view.
OBJECT_VERTICES = 20_000
TILE_PX = 256
UM_PER_CM = 10_000


def write_regions(path: Path, view: SlideView) -> None:
    """Writes each class's regions as GeoJSON annotations.

    Coordinates are pixels of the file's finest level, from the corner of its scanned area as in
    QuPath. Each object is tagged in every way that QuPath can keep, so that it is never a label.
    """
    with replacing(path) as scratch, scratch.open("w") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for position, feature in enumerate(_features(view)):  # one at a time, to spare memory
            file.write(",\n" if position else "\n")
            file.write(to_json(feature, ensure_ascii=True).decode())
        file.write(f'\n],"notice":{json.dumps(view.notice)}}}\n')


def write_ome_tiff(path: Path, view: SlideView) -> None:
    """Writes the pattern map as a pyramidal OME-TIFF, with one pixel a patch.

    It is lossless RGB, since OME has no place for a palette. An annotation names each colour.
    """
    palette = np.frombuffer(palette_bytes(view.colors.values()), np.uint8).reshape(-1, 3)
    levels = [view.required_map()]
    while max(levels[-1].shape) > TILE_PX:
        levels.append(levels[-1][::2, ::2])  # an average of two classes would be neither
    with replacing(path) as scratch, tifffile.TiffWriter(scratch, ome=True) as file:
        for depth, level in enumerate(levels):
            px_per_cm = UM_PER_CM / (PATCH_PX * 2**depth)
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


def trace_regions(mask: NDArray[np.bool_]) -> list[list[Ring]]:
    """Each region from the top down: its shell, then its holes, wound as GeoJSON asks."""
    _, numbered = cv2.connectedComponents(np.pad(mask, 1).view(np.uint8), connectivity=4)
    corners, vertical_partner = _corners(numbered)
    regions: dict[int, list[Ring]] = {}
    for walk in _walks(vertical_partner.tolist()):
        ring = corners[walk]
        x, y = ring[0]  # its top left, so the patch below the first edge is inside the ring
        if inside := numbered[y + 1, x + 1]:
            regions[inside] = [ring]
        else:
            regions[numbered[y, x + 1]].append(ring[::-1])
    return list(regions.values())


def _corners(numbered: NDArray[np.generic]) -> tuple[Ring, NDArray[np.intp]]:
    """Where an outline turns, row by row, and the other end of each one's vertical edge.

    Along a row or a column, edges join the first corner to the second, the third to the fourth,
    and so on. A point where two patches meet diagonally is two corners.
    """
    filled = numbered != 0
    nw, ne, sw, se = filled[:-1, :-1], filled[:-1, 1:], filled[1:, :-1], filled[1:, 1:]
    diagonal = (nw == se) & (ne == sw) & (nw != ne)
    y, x = np.nonzero((nw ^ ne ^ sw ^ se) | diagonal)
    copies = 1 + diagonal[y, x]
    y, x = y.repeat(copies), x.repeat(copies)
    # There, outlines go round the two filled patches, unless those belong to one region. Then
    # they go round the two empty ones, or a ring would touch itself.
    same_diagonals = (numbered[y, x] == numbered[y + 1, x + 1]) & (
        numbered[y, x + 1] == numbered[y + 1, x]
    )
    west_turns_south = nw[y, x] == same_diagonals
    goes_east = np.arange(len(x)) % 2 == 0
    by_column = np.lexsort((goes_east ^ west_turns_south, y, x))
    partner = np.empty_like(by_column)
    partner[by_column] = by_column.reshape(-1, 2)[:, ::-1].ravel()
    return np.column_stack((x, y)), partner


def _walks(vertical_partner: list[int]) -> Iterator[list[int]]:
    """The corners of each ring, along horizontal and vertical edges in turn."""
    walked = bytearray(len(vertical_partner) // 2)  # one flag for each horizontal edge
    for start in range(0, len(vertical_partner), 2):
        walk, corner = [], start
        while not walked[corner // 2]:
            walked[corner // 2] = True
            walk += [corner, corner ^ 1]
            corner = vertical_partner[corner ^ 1]
        if walk:
            yield [*walk, start]


def _features(view: SlideView) -> Iterator[dict[str, Any]]:
    pattern_map = view.required_map()
    edges_px = (np.arange(1 + max(pattern_map.shape)) * (PATCH_PX / view.mpp)).round(DECIMALS)
    for index, (name, color) in enumerate(view.colors.items()):
        properties = {
            "objectType": "annotation",
            "classification": {"name": name, "color": ImageColor.getrgb(color)},
            "name": ": ".join(filter(None, [MAP_TAG, view.marking])),  # shown on the slide
            "isLocked": True,
            "measurements": {MAP_TAG: 1},
            "metadata": {"notice": view.notice},
        }
        for regions in _grouped(trace_regions(pattern_map == index)):
            coordinates = [[edges_px[ring].tolist() for ring in region] for region in regions]
            geometry = {"type": "MultiPolygon", "coordinates": coordinates}
            yield {"type": "Feature", "properties": properties, "geometry": geometry}


def _grouped(regions: Iterable[list[Ring]]) -> Iterator[list[list[Ring]]]:
    """The regions in groups of about `OBJECT_VERTICES`. One is never cut, however large."""
    group: list[list[Ring]] = []
    vertices = 0
    for region in regions:
        group.append(region)
        vertices += sum(map(len, region))
        if vertices >= OBJECT_VERTICES:
            yield group
            group, vertices = [], 0
    if group:
        yield group


def _metadata(view: SlideView) -> dict[str, Any]:
    names = {color: name for name, color in view.colors.items()} | {NOT_TISSUE_COLOR: "no tissue"}
    return {
        "axes": "YXS",
        "UUID": str(uuid4()),  # tifffile's own holds this computer's network address and the time
        "Name": f"Pattern map: {view.marking}" if view.marking else "Pattern map",
        "Description": view.notice,
        "PhysicalSizeX": PATCH_PX,  # OME's default unit is µm
        "PhysicalSizeY": PATCH_PX,
        "MapAnnotation": {"Namespace": MAP_NAMESPACE, **names},
    }
