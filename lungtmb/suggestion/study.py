"""What a study has so far: the slides that may be annotated, their labels, and any model."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from lungtmb.cohort.annotation_table import read_annotation_files
from lungtmb.cohort.inventory import take_inventory
from lungtmb.cohort.splits import with_hold_out
from lungtmb.errors import InputError
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.histology.settings import CLASS_WEIGHTS_FILE
from lungtmb.models.interface import MapSetup
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.locations import inputs_folder, output_folder
from lungtmb.pipeline.params import PARAMS_FILE, parse, read_yaml
from lungtmb.pipeline.stage import STATUS_FILE
from lungtmb.slides.annotations.confirmation import is_square
from lungtmb.slides.annotations.files import read_outlines
from lungtmb.slides.annotations.labels import Labels, annotated_slides
from lungtmb.slides.annotations.names import has_reader, outlines_stem, slide_names
from lungtmb.study.parameters import Parameters


class Study:
    """The study in the working directory. Its annotations are read afresh, not from `data/`.

    Raises `InputError`, with what to run, if its cohort has not been checked or is out of date.
    """

    def __init__(self) -> None:
        self.params = params = parse(Parameters, read_yaml(PARAMS_FILE))
        self.inputs = inputs_folder(params.inputs.source)
        if not (self._ran("cohort") and self._ran("validate")):
            raise InputError("The cohort has not been read yet. Run `dvc repro validate` first.")
        inventory = take_inventory(self.inputs, params.inputs, params.tables)
        for kind in ("tables", "slides"):
            if inventory[kind] != read_json(output_folder("inventory") / f"{kind}.json"):
                raise InputError(
                    f"The {kind} have changed, and with them perhaps who is held out. "
                    "Run `dvc repro validate` first."
                )
        self.annotation_files = [self.inputs / name for name in inventory["annotations"]]

        slides, site_of = read_frame(output_folder("cohort") / "slides.csv"), self._open_cases()
        is_open = slides.excluded.isna() & slides.mpp.notna() & slides.case_id.isin(site_of.index)
        if not is_open.any():
            raise InputError("The study has no slide file of a development case to annotate.")
        self.slides = slides[is_open].assign(site=lambda rows: rows.case_id.map(site_of))
        slides["excluded"] = is_open.map({False: "not for training"})
        files = read_annotation_files(self.inputs, inventory["annotations"], slides, params.classes)
        self._annotations = files.merge(self.slides, on="slide_id")

    def labels(self, slide_id: str) -> Labels | None:
        """A class that some rater gave each patch, or None if nobody has labelled the slide."""
        rows = self._annotations[self._annotations.slide_id == slide_id]
        found = next(annotated_slides(rows, self.inputs, self.params.classes), None)
        return None if found is None else np.max(found.raters, axis=0)

    def suggested_squares(self, files: Iterable[Path]) -> dict[str, list[shapely.Geometry]]:
        """For each slide, the frames in those of `files` that are its own, in its pixels."""
        by_name = defaultdict(list)
        for file in filter(has_reader, files):
            by_name[outlines_stem(file)].append(file)
        return {
            slide.slide_id: [
                region.geometry
                for name in sorted({slide.slide_id, *slide_names(Path(slide.path))})
                for file in by_name[name]
                for region in filter(is_square, read_outlines(file).regions)
            ]
            for slide in self.slides.itertuples()
        }

    def model(self) -> LungCnnHisto | None:
        """LungCNN-Histo as last trained, or else as borrowed. None if there is neither."""
        stages = [LungCnnHisto.trained_in, *(["borrow"] if self.params.borrow.model else [])]
        if not (folder := next(map(output_folder, filter(self._ran, stages)), None)):
            return None
        weights = dict.fromkeys(LungCnnHisto.read_architecture(folder).classes, 1.0)
        calibrated = [output_folder("calibrate")] if self._ran("calibrate") else []
        for file in (each / CLASS_WEIGHTS_FILE for each in [*calibrated, folder]):
            weights |= read_json(file) if file.exists() else {}
        return LungCnnHisto.load(folder, MapSetup(weights, self.params.map_slides.block_cells))

    def _open_cases(self) -> "pd.Series[Any]":
        """The site of each case whose new labels would train the network, and change no test set.

        Who is held out does not depend on annotations, so it is known before `split` can run.
        """
        cases = read_frame(output_folder("cohort") / "cases.csv")
        cases = with_hold_out(cases, self.params.inputs.source, self.params.split)
        is_open = cases.excluded.isna() & ~cases.held_out
        if self._ran("split"):
            split = read_frame(output_folder("split") / "cases.csv")
            is_open &= ~cases.case_id.isin(split.case_id[split.held_out | split.histo_calibration])
            is_open &= ~cases.site.isin(split.site[split.unseen_sites])
        return cases[is_open].set_index("case_id").site.fillna("")

    def _ran(self, stage: str) -> bool:
        """Whether the stage has a result for this cohort, and not one left from the demo."""
        file = output_folder(stage) / STATUS_FILE
        status = read_json(file) if file.exists() else {}
        return status.get("source") == self.params.inputs.source and "not_run" not in status
