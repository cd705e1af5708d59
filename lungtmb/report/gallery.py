"""The gallery's part of the report. Slides go by letters, so that it names none."""

from collections.abc import Iterator
from itertools import count, product
from string import ascii_uppercase
from typing import Any

import pandas as pd
from scipy.special import expit

from lungtmb.models.telling_tiles import DIRECTIONS
from lungtmb.report.blocks import Block, Locator, Locators, Square, Squares
from lungtmb.report.results import Results
from lungtmb.report.wording import counted, number

PATTERN_KINDS = {"typical": "Typical", "least_certain": "Least certain"}
TILES = (
    "Tiles come from the cases that a model scored highest and lowest, by the network that never "
    "saw the case. Each is the tile that pushed its case's score furthest that way. Under it is "
    "the score of its whole case, from 0 to 1, where 0.5 favours neither class."
)
FIELDS = (
    "LungCNN-Histo gave at least half of each field to its class, with the mean certainty that is "
    "shown. A typical field is as certain as is usual for the class. The fields come from a few "
    "slides that are rich in each class, so others may be less certain still."
)


def gallery(results: Results) -> Iterator[Block]:
    """The tiles of each model and the fields of each class, and then the maps of their slides."""
    rows, target = results.table("gallery", "pictures"), results.target
    letters = ("".join(each) for n in count(1) for each in product(ascii_uppercase, repeat=n))
    rows["letter"] = rows.slide_id.map(dict(zip(rows.slide_id.unique(), letters, strict=False)))
    folder, is_tile = results.stage.output_of("gallery"), rows.kind.isin(DIRECTIONS)
    sites = f" at {counted(rows.site.nunique(), 'site')}" if rows.site.notna().all() else ""
    yield (
        f"These pictures are from {counted(rows.case_id.nunique(), 'development case')}{sites}, "
        "and no held-out case had a part in choosing them. Select a picture to see it at the "
        "scanner's own resolution, or its number to find it on its slide."
    )
    pushes = {"up": f"Towards {target.high}", "down": f"Towards {target.low}"}
    for own, kinds, text in (
        (rows[is_tile], pushes, TILES),
        (rows[~is_tile], PATTERN_KINDS, FIELDS),
    ):
        if own.empty:
            continue
        yield text
        for title, group in own.groupby("group", sort=False):
            by_kind: dict[str, list[Square]] = {heading: [] for heading in kinds.values()}
            for row in group.itertuples():
                jpeg = (folder / "pictures" / f"{row.picture}.jpg").read_bytes()
                by_kind[kinds[row.kind]].append(Square(row.picture, row.letter, _facts(row), jpeg))
            yield Squares(title, by_kind)
    colors = {} if results.stage.why_not_run("map_slides") else results.mapped_colors
    if unseen := [name for name in colors if name not in set(rows.group[~is_tile])]:
        yield f"No field was found for: {', '.join(unseen)}."
    maps = [
        Locator(letter, (folder / "maps" / f"{slide_id}.jpg").read_bytes(), _places(own))
        for (letter, slide_id), own in rows.groupby(["letter", "slide_id"], sort=False)
    ]
    yield Locators(maps, colors)


def _facts(row: Any) -> list[str]:
    width = f"{row.side_um:.0f} µm wide"
    if row.kind in DIRECTIONS:
        return [f"case scored {number(expit(row.logit))}", width]
    return [f"{row.value:.0%} certain", width]


def _places(rows: pd.DataFrame) -> dict[int, tuple[float, float, float]]:
    return {
        row.picture: (
            (row.x_um + row.side_um / 2) / row.map_width_um,
            (row.y_um + row.side_um / 2) / row.map_height_um,
            row.side_um / row.map_width_um,
        )
        for row in rows.itertuples()
    }
