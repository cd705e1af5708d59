"""A saved LungCNN-Histo against an external cohort's annotations."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lungtmb.cohort.annotation_table import read_annotation_files
from lungtmb.cohort.inventory import annotation_files, parts_of
from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.evaluation.histology import confusion, histology_metrics
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.pipeline.checksums import remembered_md5s
from lungtmb.pipeline.files import array_digest, file_md5, visible_files
from lungtmb.pipeline.parallel import with_progress
from lungtmb.pipeline.params import parse
from lungtmb.pipeline.store import cached
from lungtmb.prediction.batch import CHECKSUMS_FOLDER
from lungtmb.prediction.case import open_slides
from lungtmb.prediction.output_folder import claimed, scratch_folder
from lungtmb.prediction.predictor import Predictor
from lungtmb.prediction.table import Listing
from lungtmb.slides.annotations.labels import (
    UNLABELLED,
    AnnotatedSlide,
    annotated_slides,
    glass_fault,
    unanimous,
)
from lungtmb.slides.annotations.names import UNKNOWN_CLASS_REMEDY
from lungtmb.slides.formats import SLIDE_SUFFIXES
from lungtmb.slides.settings import ClassSettings, TileSettings
from lungtmb.slides.tiles import tile_slide
from lungtmb.stats.estimate import StatisticsSettings
from lungtmb.tables.records import warn

SOURCE = "the external cohort"
SCORES_FOLDER = ".lungtmb-patches"  # keeps each slide's scores for a rerun, and none of its pixels
ALIAS_REMEDY = "give its class with --alias NAME=CLASS, or ignore it with --alias NAME="


@dataclass(frozen=True)
class Annotations:
    """A folder of annotations, and how its files name and colour the model's classes."""

    folder: Path
    aliases: Mapping[str, str | None] = field(default_factory=dict)  # None: a class to ignore
    colors: Mapping[str, str | int] = field(default_factory=dict)  # in label images


@dataclass(frozen=True)
class PatternResults:
    """LungCNN-Histo's metrics and confusion matrix."""

    metrics: dict[str, Any]
    confusion: pd.DataFrame


def measure_patterns(
    predictor: Predictor,
    listing: Listing,
    annotations: Annotations,
    output: Path,
    statistics: StatisticsSettings,
) -> PatternResults:
    """Each class's AUC on the patches where the raters agree, as a study measures Histo-Test.

    Raises `InputError` for a fault in the annotations, or if they label no usable slide.
    """
    model = predictor.model.description
    if not model.draws_maps:
        raise InputError("The model has no LungCNN-Histo, so annotations cannot measure it.")
    given = {"aliases": dict(annotations.aliases), "colors": dict(annotations.colors)}
    classes = parse(ClassSettings, model.class_settings.model_dump() | given, "classes")
    root, tiles = annotations.folder, model.preprocessing.tiles
    with claimed(output):
        if not (files := annotation_files(root)):
            raise InputError(f"{root}: not a folder of annotations")
        rows = _annotation_rows(root, files, listing, classes, output)
        network = predictor.networks.of(LungCnnHisto)
        slides = annotated_slides(rows, root, classes, scratch_folder(output))
        folders = each_or_all_faults(
            lambda slide: (slide.case_id, _scored(slide, network, tiles, classes, output)),
            with_progress(slides, rows.slide_id.nunique(), "Annotated slides"),
        )
    usable = [(case, folder) for case, folder in folders if (folder / "labels.npy").exists()]
    labels, scores = (
        [np.load(f / name) for _, f in usable] for name in ("labels.npy", "scores.npy")
    )
    if not sum(map(len, labels)):
        raise InputError(
            f"{root}: on no usable slide of these cases do the raters agree on a patch"
        )
    case_numbers = np.unique([case for case, _ in usable], return_inverse=True)[1]
    groups = case_numbers.astype(np.int32).repeat([len(each) for each in labels])
    patches = np.concatenate(labels), np.concatenate(scores)
    known = network.ensemble.classes
    metrics = histology_metrics(*patches, groups, classes.names, known, statistics)
    metrics |= {
        "slides": len(usable),
        "unusable_slides": len(folders) - len(usable),
        "files_of_other_slides": len(files) - len(rows),
    }
    return PatternResults(metrics, confusion(*patches, classes.names, known).assign(source=SOURCE))


def _annotation_rows(
    root: Path, files: list[Path], listing: Listing, classes: ClassSettings, output: Path
) -> pd.DataFrame:
    """A row for each annotation file of a listed slide, joined with that slide's."""
    digests = {file.relative_to(root).as_posix(): file_md5(file) for file in files}
    slides = _slide_table(listing, output)
    try:
        table = read_annotation_files(root, digests, slides, classes, scratch_folder(output))
    except InputError as error:
        faults = (each.replace(UNKNOWN_CLASS_REMEDY, ALIAS_REMEDY) for each in error.problems)
        raise InputError(*(each.replace("classes.colors", "--color") for each in faults)) from error
    return table.merge(slides[slides.excluded.isna()], on="slide_id")


def _slide_table(listing: Listing, output: Path) -> pd.DataFrame:
    """The listed slides as a study's cohort has them, and as excluded ones, those beside them."""
    paths = [slide.path for case in listing.cases for slide in case.slides]
    parts = [part for path in paths if path.is_file() for part in parts_of(path)]
    md5s, rows = remembered_md5s(parts, output / CHECKSUMS_FOLDER), []
    for case in listing.cases:
        try:
            opened = open_slides(case, md5s)
        except InputError as error:
            warn(f"Case {case.case_id}: any annotations are unused. {error}.")
            continue
        rows += [
            {"case_id": case.case_id, "path": s.file.path, "md5": s.file.md5, "mpp": s.file.mpp}
            for s in opened
        ]
    beside = {file for folder in {path.parent for path in paths} for file in visible_files(folder)}
    others = {file for file in beside if file.suffix.lower() in SLIDE_SUFFIXES} | set(paths)
    rows += [{"path": path, "excluded": "unlisted"} for path in others - {r["path"] for r in rows}]
    slides = pd.DataFrame(rows, columns=["case_id", "path", "md5", "mpp", "excluded"])
    return slides.assign(
        slide_id=[listing.slide_ids.get(path, path.as_posix()) for path in slides.path],
        path=[path.absolute().as_posix() for path in slides.path],
        source=SOURCE,
    )


def _scored(
    slide: AnnotatedSlide,
    network: LungCnnHisto,
    tiles: TileSettings,
    classes: ClassSettings,
    output: Path,
) -> Path:
    """The folder with the labels and scores of a slide's agreed patches, unless it is unusable."""
    reference = unanimous(slide.raters)
    wanted, store = reference != UNLABELLED, scratch_folder(output) / "slide"

    def write_scores(folder: Path) -> None:
        tiled = tile_slide(slide.file, tiles, store)
        if tiled.unusable:
            return
        for labels in slide.raters:
            if fault := glass_fault(labels, tiled.tissue(), classes):
                raise InputError(f"The annotations of {slide.file.path.name}: {fault}")
        scores = network.ensemble.at_patches(tiled, wanted, network.block_cells)
        np.save(folder / "scores.npy", scores[:, 0])  # the replicas' own follow their mean
        np.save(folder / "labels.npy", reference[wanted])

    key = (slide.file.md5, slide.file.mpp, array_digest(slide.raters), tiles, network.ensemble.key)
    try:
        return cached("scores", key, write_scores, output / SCORES_FOLDER)
    finally:
        shutil.rmtree(store, ignore_errors=True)
