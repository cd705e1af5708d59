"""Writes the demo cohort as the files that a user would bring, with simulated raters' outlines."""

import csv
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from lungtmb.pipeline.files import write_json
from lungtmb.pipeline.parallel import map_with_progress
from lungtmb.pipeline.store import cached
from lungtmb.synthetic.cases import Case, cohort_truth
from lungtmb.synthetic.layout import Layout, grow, plan_layout, ripple
from lungtmb.synthetic.patterns import paint
from lungtmb.synthetic.scanner import SCANNER_UM_PER_PX, write_svs
from lungtmb.synthetic.settings import SyntheticSettings, random_stream
from lungtmb.synthetic.sketch import PX_PER_UM, slide_dyes

CLINICAL_COLUMNS = ("case_id", "site", "age", "sex", "stage", "smoking", "mutation_count")
SLIDE_COLUMNS = ("slide", "case_id", "source")
README = """\
Everything in this folder is synthetic. A seeded program invented the patients, sites and
mutation counts, and drew the slides. The three raters are simulated: no person made these
annotations. Results on this cohort test the software and say nothing about real tumours.
"""

RATERS = ("simulated_rater_1", "simulated_rater_2", "simulated_rater_3")

# The chance that a rater gives a whole region each wrong name.
MISTAKES = {
    "acinar": {"cribriform": 0.04, "papillary": 0.03, "lepidic": 0.03},
    "lepidic": {"acinar": 0.05, "papillary": 0.04, "other": 0.01},
    "solid": {"cribriform": 0.05, "acinar": 0.02},
    "papillary": {"micropapillary": 0.05, "acinar": 0.03, "lepidic": 0.03},
    "micropapillary": {"papillary": 0.1},
    "cribriform": {"acinar": 0.07, "solid": 0.04},
    "necrosis": {"other": 0.02},
    "leukocytes": {"other": 0.03},
    "other": {"leukocytes": 0.01, "lepidic": 0.01},
}
BORDER_WOBBLE_UM = 3.0
BORDER_WAVELENGTH_UM = 110.0
MARGIN_UM = 1.0  # keeps neighbours apart once their vertices are thinned and rounded


def write_cohort(folder: Path, settings: SyntheticSettings) -> None:
    """Writes the slides, annotations and tables into `folder`.

    The same settings give the same bytes, on any number of threads.
    """
    cases = cohort_truth(settings)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "README.txt").write_text(README)
    slides = [(case, slide_id) for case in cases for slide_id in case.slide_ids]

    def stored(slide: tuple[Case, str]) -> Path:
        case, slide_id = slide

        def draw(entry: Path) -> None:
            _write_slide(entry, settings, case, slide_id)

        seen = (case.site, case.annotated, case.tissue_shares, case.atypia)
        return cached("synthetic", (settings.seed, settings.slide_um, slide_id, seen), draw)

    for entry in map_with_progress(stored, slides, "Synthetic slides", distributed=True):
        shutil.copytree(entry, folder, dirs_exist_ok=True)
    _write_table(folder / "clinical.csv", CLINICAL_COLUMNS, map(_clinical_row, cases))
    _write_table(folder / "slide_list.csv", SLIDE_COLUMNS, (_slide_row(*slide) for slide in slides))


def annotate(rng: np.random.Generator, layout: Layout, um_per_px: float) -> dict[str, Any]:
    """One rater's GeoJSON, as QuPath exports it, in pixels of `um_per_px`."""
    labels = np.array([_name_given(rng, label) for label in layout.labels])
    regions = ripple(rng, layout.regions, BORDER_WOBBLE_UM, BORDER_WAVELENGTH_UM)
    regions = shapely.buffer(regions, MARGIN_UM, join_style="bevel")  # so that neighbours fuse
    slide = shapely.box(0, 0, *layout.size_um)
    features = []
    for label in np.unique(labels):
        traced = shapely.union_all(regions[labels == label]) & slide
        outlines_um = shapely.simplify(grow(traced, -2 * MARGIN_UM), MARGIN_UM / 2)
        outlines_px = shapely.transform(outlines_um, lambda xy: xy / um_per_px)
        polygons = shapely.get_parts(shapely.set_precision(outlines_px, 1))
        features += [_feature(polygon, label) for polygon in polygons if not polygon.is_empty]
    return {"type": "FeatureCollection", "features": features}


def _write_slide(folder: Path, settings: SyntheticSettings, case: Case, slide_id: str) -> None:
    rng = random_stream(settings.seed, slide_id)
    um_per_px = float(rng.choice(SCANNER_UM_PER_PX))
    layout = plan_layout(rng, settings.slide_um, case.tissue_shares)
    rgb = paint(rng, layout, case.atypia, slide_dyes(settings.seed, case.site, slide_id))
    (folder / "slides").mkdir(exist_ok=True)
    write_svs(folder / "slides" / f"{slide_id}.svs", rgb, 1 / PX_PER_UM, um_per_px)
    if case.annotated:
        for rater in RATERS:
            geojson = annotate(random_stream(settings.seed, slide_id, rater), layout, um_per_px)
            write_json(folder / "annotations" / rater / f"{slide_id}.geojson", geojson)


def _clinical_row(case: Case) -> list[object]:
    return ["" if name in case.blank_columns else getattr(case, name) for name in CLINICAL_COLUMNS]


def _slide_row(case: Case, slide_id: str) -> list[object]:
    return [f"{slide_id}.svs", case.case_id, "synthetic_external" if case.external else "synthetic"]


def _write_table(path: Path, columns: Sequence[str], rows: Iterable[list[object]]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([columns, *rows])


def _name_given(rng: np.random.Generator, label: str) -> str:
    chances = MISTAKES[label] | {label: 1 - sum(MISTAKES[label].values())}
    return str(rng.choice(list(chances), p=list(chances.values())))


def _feature(polygon: shapely.Polygon, label: str) -> dict[str, Any]:
    return {
        "type": "Feature",
        "geometry": shapely.geometry.mapping(polygon),
        "properties": {"objectType": "annotation", "classification": {"name": label}},
    }
