"""Settings for the tile store and the histologic classes, and the colours of the classes."""

import re
from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import Field, model_validator

from lungtmb.settings import Name, Settings

# At 1 µm/px, lengths in pixels and in microns are the same numbers.
PATCH_PX = 8
PATCH_MM2 = (PATCH_PX / 1000) ** 2
WIDEST_CONTEXT_PX = 527

HexColor = Annotated[str, Field(pattern=r"^#[0-9a-fA-F]{6}$")]
PixelValue = Annotated[int, Field(ge=0, le=65535)]

NOT_TISSUE, NOT_TISSUE_COLOR = 255, "#FFFFFF"  # its index in a map
# Paul Tol's "muted" scheme, which stays distinct under colour blindness.
PALETTE = [
    "#CC6677",
    "#88CCEE",
    "#882255",
    "#117733",
    "#AA4499",
    "#999933",
    "#332288",
    "#44AA99",
    "#DDCC77",
]


class TileSettings(Settings):
    """The `tiles` section of `params.yaml`: the size and quality of stored tiles."""

    size_px: int = Field(ge=64, le=4096, multiple_of=PATCH_PX)
    jpeg_quality: int = Field(ge=50, le=100)


class ClassSettings(Settings):
    """The `classes` section of `params.yaml`: the classes, and how annotations name them."""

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
                raise ValueError(
                    f"{spelling!r} is spelt like another name or alias; take one of them out "
                    "of names or aliases"
                )
        aliased = [name for name in self.aliases.values() if name]
        used = {"tumor": self.tumor, "aliases": aliased, "colors": list(self.colors)}
        for key, names in used.items():
            if unknown := sorted(set(names) - set(self.names)):
                raise ValueError(f"{key} mentions {', '.join(unknown)}, which names lacks")
        return self


def area_mm2(patches: int) -> float:
    """The area of so many patches in mm², rounded for files that people read."""
    return round(patches * PATCH_MM2, 6)


def plain_spelling(name: str) -> str:
    """A class name without its case, spaces, hyphens or underscores, which do not matter."""
    return re.sub(r"[\s_-]", "", name).casefold()


def class_color(index: int) -> str:
    """The "#RRGGBB" of the class at `index` in `classes.names`.

    Each further round of the palette is darker.
    """
    rounds, position = divmod(index, len(PALETTE))
    channels = bytes.fromhex(PALETTE[position].removeprefix("#"))
    return "#" + bytes(round(channel * 0.6**rounds) for channel in channels).hex().upper()


def palette_bytes(colors: Iterable[str]) -> bytes:
    """RGB for each of a map's 256 indices, from the "#RRGGBB" of its classes."""
    padded = [*colors, *[NOT_TISSUE_COLOR] * 256][:256]
    return bytes.fromhex("".join(padded).replace("#", ""))
