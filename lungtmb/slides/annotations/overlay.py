"""Draws an annotation file over a picture of its slide, and counts what it holds."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from PIL import Image, ImageDraw

from lungtmb.errors import InputError
from lungtmb.slides.annotations.files import read_outlines
from lungtmb.slides.annotations.labels import annotated_classes, glass_fault, placed, read_labels
from lungtmb.slides.annotations.names import is_image
from lungtmb.slides.formats import require_file
from lungtmb.slides.reading.reader import Slide
from lungtmb.slides.settings import PATCH_PX, ClassSettings, area_mm2, class_color
from lungtmb.slides.tissue.masks import Mask

NO_LABEL = "(no label)"
TINT = 150  # of 255


class Overlay:
    """An annotation file, ready to be drawn over a picture of its slide.

    Outlines go by their labels as written and, given `classes`, patches as a study labels them.
    """

    def __init__(self, path: Path, slide: Slide, classes: ClassSettings | None) -> None:
        require_file(path)
        self._slide, self._classes = slide, classes
        self._outlines: list[tuple[str, shapely.Geometry]] = []
        self._patches: dict[str, Image.Image] = {}
        self.colors: dict[str, str] = {}
        self.facts: dict[str, Any] = {"outlines": {}, "skipped": {}}
        if not is_image(path):
            self._read_outlines(path)
        if classes:
            self._read_classes(path, classes)
        elif is_image(path):
            raise InputError(
                f"{path.name}: a label image needs the classes in params.yaml; "
                "run this in a study's folder"
            )

    def fault(self, tissue: Mask) -> str | None:
        """What a study would hold against labels that can still be drawn."""
        if not self._classes:
            return None
        if not self._patches:
            return (
                "it labels no part of the slide; give the outlines a class, or give a label "
                "image's colours in classes.colors"
            )
        return glass_fault(self._labels, tissue, self._classes)

    def draw(self, picture: Image.Image) -> None:
        """Draws onto a picture that shows the whole slide."""
        for name, patches in self._patches.items():
            picture.paste(
                self.colors[name], mask=patches.resize(picture.size, Image.Resampling.BOX)
            )
        rows, columns = self._slide.patch_shape
        scale = np.divide(picture.size, (columns, rows)) * self._slide.mpp / PATCH_PX
        pen = ImageDraw.Draw(picture)
        for label, area in self._outlines:
            # With classes the tint has the colour, and a black line shows what was drawn.
            color = "black" if self._patches else self.colors.get(label, "black")
            for ring in shapely.get_rings(shapely.get_parts(shapely.get_parts(area))):
                points = shapely.get_coordinates(ring) * scale
                pen.line(points.ravel().tolist(), color, 1 if self._patches else 2)

    def _read_outlines(self, path: Path) -> None:
        outlines = read_outlines(path)
        try:
            areas = [region.geometry for region in placed(outlines, self._slide).regions]
        except InputError as error:
            raise InputError(f"{path.name}: {error}") from error
        labels = [region.label or NO_LABEL for region in outlines.regions]
        counts = dict(sorted(Counter(labels).items()))
        self._outlines = list(zip(labels, areas, strict=True))
        self.colors = {label: class_color(index) for index, label in enumerate(counts)}
        self.facts = {"outlines": counts, "skipped": dict(outlines.skipped)}

    def _read_classes(self, path: Path, classes: ClassSettings) -> None:
        found = read_labels(path, self._slide, classes)
        self._labels, self.colors = found.labels, {}
        self.facts |= {"skipped": dict(found.skipped), "class_mm2": {}}
        for index in annotated_classes([self._labels]):
            name, patches = classes.names[index], self._labels == index
            self._patches[name] = Image.fromarray(patches * np.uint8(TINT))
            self.colors[name] = class_color(index)
            self.facts["class_mm2"][name] = area_mm2(int(patches.sum()))
