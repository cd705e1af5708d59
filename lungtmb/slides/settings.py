"""Settings for the tile store and for the histologic classes."""

import re
from typing import Annotated, Self

from pydantic import Field, model_validator

from lungtmb.settings import Name, Settings

# At 1 µm/px, lengths in pixels and in microns are the same numbers.
CELL_PX = 8
CELL_MM2 = (CELL_PX / 1000) ** 2
WIDEST_CONTEXT_PX = 527

HexColor = Annotated[str, Field(pattern=r"^#[0-9a-fA-F]{6}$")]
PixelValue = Annotated[int, Field(ge=0, le=65535)]


def area_mm2(cells: int) -> float:
    """Without the float's stray digits, for files that people read."""
    return round(cells * CELL_MM2, 6)


def plain_spelling(name: str) -> str:
    """Class names that differ only in case, spaces, hyphens or underscores are the same."""
    return re.sub(r"[\s_-]", "", name).casefold()


class TileSettings(Settings):
    size_px: int = Field(ge=64, le=4096, multiple_of=CELL_PX)
    jpeg_quality: int = Field(ge=50, le=100)


class ClassSettings(Settings):
    names: list[Name] = Field(min_length=2, max_length=100)
    tumor: list[Name] = Field(min_length=1)
    aliases: dict[str, Name | None]  # None: a class to ignore
    colors: dict[Name, HexColor | PixelValue]

    @model_validator(mode="after")
    def _refers_to_its_own_classes(self) -> Self:
        if len(set(self.names)) < len(self.names) or {"mean", "replica"} & set(self.names):
            raise ValueError("names must be distinct, and none may be `mean` or `replica`")
        if len({str(color).lower() for color in self.colors.values()}) < len(self.colors):
            raise ValueError("colors must be distinct")
        meanings: dict[str, str | None] = {}
        for spelling, name in [*zip(self.names, self.names, strict=True), *self.aliases.items()]:
            if meanings.setdefault(plain_spelling(spelling), name) != name:
                raise ValueError(f"{spelling!r} is spelt like another name or alias")
        aliased = [name for name in self.aliases.values() if name]
        used = {"tumor": self.tumor, "aliases": aliased, "colors": list(self.colors)}
        for key, names in used.items():
            if unknown := sorted(set(names) - set(self.names)):
                raise ValueError(f"{key} mentions {', '.join(unknown)}, which names lacks")
        return self
