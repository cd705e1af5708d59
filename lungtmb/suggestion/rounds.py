"""One round of suggestions: looks at some of a study's slides, chooses squares and writes them."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import shapely

from lungtmb.errors import InputError
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.pipeline.parallel import map_with_progress
from lungtmb.slides.annotations.names import UNLABELLED
from lungtmb.slides.annotations.outlines import patches_under
from lungtmb.slides.reading.reader import Slide, slide_file
from lungtmb.slides.settings import NOT_TISSUE, PATCH_PX
from lungtmb.slides.tiles import survey_slide, tile_slide
from lungtmb.study.parameters import Parameters
from lungtmb.suggestion.choice import Labelled, Pick, choose
from lungtmb.suggestion.files import Suggestion, next_round, write_round
from lungtmb.suggestion.squares import Grid, Ground, Guess, Square
from lungtmb.suggestion.study import Study

USUAL_SIDE_UM, LEAST_SIDE_UM = 512, 32
SQUARES_ACROSS = 4  # at least, on a typical slide: small fields get smaller squares
THREADS = 2  # each holds a slide's masks


class Round(NamedTuple):
    """What a round came to."""

    listing: Path  # the CSV file, beside the GeoJSON files
    picks: list[Pick]
    side_um: int
    has_outlines: bool  # which need a model
    params: Parameters  # the study's


def suggest_squares(
    folder: Path, count: int, side_um: int | None, most_slides: int, seed: int
) -> Round:
    """Writes `count` squares of the study in the working directory to `folder`, if it has as many.

    They avoid the study's labels, and earlier squares in `folder` or among its annotations.
    """
    study = Study()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be made a folder: {error.strerror}") from error
    earlier = [*sorted(folder.glob("*suggested-*")), *study.annotation_files]
    number = next_round(earlier)
    search = _Search(study, study.suggested_squares(earlier), study.model(), seed)

    class_patches, taken_patches = search.count_taken()
    slides = _in_turn_by_site(study.slides, taken_patches, [seed, number])
    is_offered = np.arange(len(slides)) < most_slides
    # Some further slides only show what is labelled already.
    is_taken = slides.slide_id.map(taken_patches).to_numpy() > 0
    rows = list(slides[is_offered | (is_taken & (is_taken.cumsum() <= most_slides))].itertuples())
    offered = set(slides.slide_id[is_offered])
    side = (side_um or search.usual_side_um(rows)) // PATCH_PX

    found = map_with_progress(
        lambda row: search.squares(row, side, row.slide_id in offered),
        rows,
        "Slides",
        most_threads=THREADS,
    )
    free, taken = (
        [square for each in part for square in each] for part in zip(*found, strict=True)
    )
    by_site = slides.slide_id.map(taken_patches).groupby(slides.site).sum().to_dict()
    if not (picks := choose(free, Labelled(taken, class_patches, by_site), count)):
        raise InputError(
            f"No square of {side * PATCH_PX} µm is left that is mostly tissue, and neither "
            "labelled nor suggested before. Try a smaller --side-um, or more --slides."
        )
    row_of = {row.slide_id: row for row in rows}
    suggestions = [search.suggestion(pick, row_of[pick.square.slide_id]) for pick in picks]
    listing = write_round(folder, number, suggestions, study.params.classes.names)
    return Round(listing, picks, side * PATCH_PX, search.model is not None, study.params)


def _in_turn_by_site(slides: pd.DataFrame, taken: dict[str, int], seed: list[int]) -> pd.DataFrame:
    """The slides in random order, but with one from each site before a second from any.

    Within a site, those without labels come first.
    """
    slides = slides.sample(frac=1, random_state=np.random.default_rng(seed))
    slides = slides.sort_values("slide_id", key=lambda ids: ids.map(taken) > 0, kind="stable")
    return slides.iloc[np.argsort(slides.groupby("site").cumcount().to_numpy(), kind="stable")]


class _Search(NamedTuple):
    """Looks at one slide at a time, so that memory does not grow with the cohort."""

    study: Study
    frames: dict[str, list[shapely.Geometry]]  # of earlier suggestions, by slide
    model: LungCnnHisto | None
    seed: int

    def count_taken(self) -> tuple[dict[str, int], dict[str, int]]:
        """The labelled patches of each class, and the labelled or suggested ones of each slide."""
        names = self.study.params.classes.names
        by_class, by_slide = Counter(dict.fromkeys(names, 0)), {}
        for row in self.study.slides.itertuples():
            area_px = shapely.area(self.frames[row.slide_id]).sum()
            by_slide[row.slide_id] = round(area_px * (row.mpp / PATCH_PX) ** 2)
            if (labels := self.study.labels(row.slide_id)) is not None:
                counts = np.bincount(labels[labels != UNLABELLED], minlength=len(names))
                by_class.update(dict(zip(names, counts.tolist(), strict=True)))
                by_slide[row.slide_id] = max(by_slide[row.slide_id], int(counts.sum()))
        return by_class, by_slide

    def usual_side_um(self, rows: list[Any]) -> int:
        """The side of a square when the user names none."""
        slides = (Slide(self.study.inputs / row.path, row.mpp) for row in rows)
        narrow_um = np.median([min(slide.width, slide.height) for slide in slides])
        return int(np.clip(narrow_um / SQUARES_ACROSS, LEAST_SIDE_UM, USUAL_SIDE_UM))

    def squares(self, row: Any, side: int, is_offered: bool) -> tuple[list[Square], list[Square]]:
        """A slide's shortlist of free squares, and a sample of its taken ones."""
        file = slide_file(row, self.study.inputs)
        found = tile_slide(file, self.study.params.tiles) if self.model else survey_slide(file)
        if found.unusable:
            return [], []
        slide, tissue, damaged = Slide(file.path, file.mpp), found.tissue(), found.missing()
        frames = shapely.transform(self.frames[row.slide_id], lambda xy: xy * file.mpp / PATCH_PX)
        taken = patches_under(frames, tissue.shape)
        if (labels := self.study.labels(row.slide_id)) is not None:
            taken |= labels != UNLABELLED
        read = partial(slide.read, skip_damage=True)
        grid = Grid(Ground(row.slide_id, row.site, tissue, damaged, taken, read), side, self.seed)
        free = grid.free_squares(self._guess(row)) if is_offered else []
        # Reading may have found damage that the overview did not show.
        return [each for each in free if not slide.missing[each.window].any()], grid.taken_squares()

    def suggestion(self, pick: Pick, row: Any) -> Suggestion:
        """The pick with its piece of the model's map."""
        guess, file = self._guess(row), slide_file(row, self.study.inputs)
        classes = guess.classes[pick.square.window].copy() if guess else None
        slide = Slide(file.path, file.mpp)
        return Suggestion(pick, file, (slide.file_width, slide.file_height), classes)

    def _guess(self, row: Any) -> Guess | None:
        """The model's map, from the work store if it is there, in the study's own classes."""
        if not self.model:
            return None
        params, file = self.study.params, slide_file(row, self.study.inputs)
        drawn, names = self.model.pattern_map(tile_slide(file, params.tiles)), params.classes.names
        own = np.full(256, NOT_TISSUE, np.uint8)
        own[: len(drawn.patches)] = [
            names.index(name) if name in names else NOT_TISSUE for name in drawn.patches
        ]
        return Guess(own[drawn.classes()], drawn.certainty(), len(names))
