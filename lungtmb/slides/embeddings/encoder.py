"""What a file of tile embeddings says of how they were made, and what such a file is called."""

from pathlib import PurePosixPath
from typing import Literal

from pydantic import Field

from lungtmb.settings import Settings
from lungtmb.slides.formats import SLIDE_SUFFIXES

EMBEDDING_SUFFIX = ".h5"
MOST_NUMBERS = 16_384


class Encoder(Settings):
    """Files go together only if all of this is equal. None means that they do not say."""

    layout: Literal["TRIDENT", "CLAM", "STAMP"]
    width: int = Field(ge=2, le=MOST_NUMBERS)
    name: str | None
    tiling: str | None

    def __str__(self) -> str:
        source = repr(self.name) if self.name else "an unnamed encoder"
        tiles = f" for tiles of {self.tiling}" if self.tiling else ""
        return f"{self.width} numbers from {source}{tiles}, in {self.layout}'s layout"


def is_embedding_file(name: str) -> bool:
    return name.lower().endswith(EMBEDDING_SUFFIX)


def embedding_name(slide: str) -> str:
    """All three tools swap the slide's suffix. A name may lack one, and yet hold dots."""
    suffix = PurePosixPath(slide).suffix
    known = suffix.lower() in {*SLIDE_SUFFIXES, EMBEDDING_SUFFIX}
    return (slide.removesuffix(suffix) if known else slide) + EMBEDDING_SUFFIX
