"""Sizes up a study's slides from their headers, some overviews, and a few decoded in full."""

import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lungtmb.cohort.inventory import parts_of
from lungtmb.models.histology.blocks import patches_computed
from lungtmb.pipeline.checksums import joined_md5, remembered_md5s
from lungtmb.pipeline.deferring import UNREAD, NotStoredError, deferring
from lungtmb.pipeline.files import replacing
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.locations import inputs_folder, output_folder
from lungtmb.pipeline.parallel import MOST_THREADS, thread_count
from lungtmb.slides.reading.reader import Slide, slide_file
from lungtmb.slides.settings import PATCH_PX
from lungtmb.slides.tiles import SurveyedSlide, survey_slide, tile_slide, tiles_near
from lungtmb.slides.tissue.survey import survey
from lungtmb.study.parameters import Parameters

FEWEST_DECODED = 3
DECODED_BYTES_PER_CORE = 500e6  # half a minute of work, if it is JPEG 2000
OVERVIEW_SECONDS = 60


def split_rows(name: str) -> pd.DataFrame:
    """One of the tables of the stage `split`, such as `slides`."""
    return read_frame(output_folder("split") / f"{name}.csv")


def stored_slides(rows: pd.DataFrame, params: Parameters) -> dict[str, Any]:
    """Those of the slides that the work store has as the stage `tiles` leaves them, by ID."""
    inputs, found = inputs_folder(params.inputs.source), dict[str, SurveyedSlide]()
    stored = partial(tile_slide, settings=params.tiles) if params.decodes_slides else survey_slide
    with deferring():
        for row in rows.itertuples():
            with suppress(NotStoredError):
                found[str(row.slide_id)] = stored(slide_file(row, inputs))
    return found


def unread_bytes(files: Iterable[Path]) -> int:
    """The size of those files whose checksums are not yet known."""
    with deferring():
        md5s = remembered_md5s([part for file in files for part in parts_of(file) if part.exists()])
    return sum(path.stat().st_size for path, md5 in md5s.items() if md5.startswith(UNREAD))


def sample_to_decode(params: Parameters) -> list[str]:
    """The IDs of slides from small to large, of those still to decode if there are any.

    Each network gets one of its training slides.
    """
    rows = _with_bytes(split_rows("slides"), params).sort_values("bytes")
    stored = stored_slides(rows, params)
    rows = rows if len(stored) == len(rows) else rows[~rows.slide_id.isin(stored)]
    affordable = DECODED_BYTES_PER_CORE * min(thread_count(), MOST_THREADS) / rows.bytes.mean()
    sample = evenly(rows.slide_id.tolist(), max(FEWEST_DECODED, int(affordable)))
    for name in ("histo_train", "ws_train"):
        training = rows.slide_id[rows.slide_id.isin(split_rows(name).slide_id)].tolist()
        if {*sample, *stored}.isdisjoint(split_rows(name).slide_id):
            sample += evenly(training, 1)
    return sample


def evenly(items: list[Any], count: int) -> list[Any]:
    """The middle item of each of `count` equal parts, or all the items if they are fewer."""
    parts = np.array_split(np.arange(len(items)), count)
    return [items[part[len(part) // 2]] for part in parts if len(part)]


def settle_checksums(slide_ids: list[str], params: Parameters) -> None:
    """Puts these slides' checksums, for which the split's tables have stand-ins, into them."""
    rows, inputs = split_rows("slides"), inputs_folder(params.inputs.source)
    tables = {path: path.read_bytes() for path in output_folder("split").glob("*.csv")}
    chosen = rows[rows.slide_id.isin(slide_ids)]
    parts = {row.md5: parts_of(inputs / str(row.path)) for row in chosen.itertuples()}
    # All at once, as the inventory reads them, since its time is estimated from this.
    md5s = remembered_md5s([part for own in parts.values() for part in own])
    for stand_in, own in parts.items():
        md5 = joined_md5(md5s[part] for part in own)
        tables = {p: t.replace(str(stand_in).encode(), md5.encode()) for p, t in tables.items()}
    for path, table in tables.items():
        with replacing(path) as scratch:
            scratch.write_bytes(table)


def size_up(params: Parameters) -> pd.DataFrame:
    """The split's slides by ID, with their sizes.

    `stored` tells whether a slide is decoded, and `seen` whether its tissue was looked at. For
    a slide that was not, `tissue_patches`, `block_px` and `tiles` follow the size of its file,
    and `tile_mask`, which tells for each tile whether it is kept, is missing.
    """
    rows, inputs = _with_bytes(split_rows("slides"), params), inputs_folder(params.inputs.source)
    stored, found = stored_slides(rows, params), {}
    # Training slides come first, since their unpacked pixels can fill a disk.
    rows = rows.assign(training=rows.slide_id.isin(split_rows("histo_train").slide_id))
    order = rows.sample(frac=1, random_state=0).sort_values("training", ascending=False)
    deadline = time.monotonic() + OVERVIEW_SECONDS
    for row in order.itertuples():
        file, tiled = slide_file(row, inputs), stored.get(str(row.slide_id))
        slide = Slide(file.path, file.mpp)
        sizes = found[row.slide_id] = dict[str, Any](height=slide.height, width=slide.width)
        if tiled:
            tissue, unusable = tiled.tissue(), tiled.unusable
        elif time.monotonic() > deadline:
            continue
        elif unread_bytes([file.path]):  # the store files a slide's tissue under its checksum
            looked = survey(slide)
            tissue, unusable = looked.tissue, looked.unusable
        else:
            surveyed = survey_slide(file)
            tissue, unusable = surveyed.tissue(), surveyed.unusable
        kept = tiles_near(tissue, slide, params.tiles.size_px).ravel() & params.decodes_slides
        sizes |= {"tissue_patches": tissue.sum(), "tiles": kept.sum(), "tile_mask": kept}
        sizes |= {"block_px": mapped_px(tissue, params), "unusable": unusable}
    slides = rows.set_index("slide_id").join(pd.DataFrame.from_dict(found, orient="index"))
    stored = stored_slides(rows, params)  # again, as a study of encoders needs only the tissue
    slides = slides.assign(stored=slides.index.isin(stored), seen=slides.tiles.notna())
    content = slides.bytes * slides.mpp**2  # a 40x file has four times the bytes of a 20x one
    for column in ("tissue_patches", "block_px", "tiles"):
        rate = slides[column].sum() / content[slides.seen].sum()
        slides[column] = slides[column].fillna(rate * content)
    overview_px = slides.height * slides.width / PATCH_PX**2
    return slides.assign(read_px=overview_px + slides.tiles * params.tiles.size_px**2)


def mapped_px(wanted: NDArray[np.bool_], params: Parameters) -> int:
    """About how many pixels LungCNN-Histo works through for the wanted patches."""
    context_px = params.train_histology.network.context_px
    return patches_computed(wanted, context_px, params.map_slides.block_cells) * PATCH_PX**2


def _with_bytes(rows: pd.DataFrame, params: Parameters) -> pd.DataFrame:
    files = [inputs_folder(params.inputs.source) / path for path in rows.path]
    return rows.assign(bytes=[sum(p.stat().st_size for p in parts_of(file)) for file in files])
