"""Gives each slide its file of tile embeddings, and checks that the files go together."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path, PurePosixPath

import pandas as pd

from lungtmb.errors import InputError, each_or_all_faults
from lungtmb.pipeline.parallel import map_with_progress
from lungtmb.slides.embeddings.encoder import embedding_name, is_embedding_file
from lungtmb.slides.embeddings.store import Embeddings, store_embeddings
from lungtmb.tables import tcga
from lungtmb.tables.faults import composed

COLUMNS = ["slide_id", "path", "md5", "tiles"]


class Manifest:
    """The slides of a GDC manifest, which pick a cohort out of a larger folder."""

    def __init__(self, path: Path) -> None:
        self.md5s = tcga.read_manifest(path)  # by the name of a slide's file
        self._embeddings = set(map(embedding_name, self.md5s))

    def leaves_out(self, file_name: str) -> bool:
        """Whether this is a TCGA slide that it does not list, or such a slide's embeddings."""
        if not tcga.case_of(file_name):
            return False
        if is_embedding_file(file_name):
            return embedding_name(file_name) not in self._embeddings
        return file_name not in self.md5s


class EmbeddingIndex:
    """An index of embedding files by their slides' names, and folders as STAMP repeats them."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_name = defaultdict(list)
        for path in paths:
            self._by_name[_last_first(path)[0]].append(path)

    def matches(self, slide: str) -> list[str]:
        """The files of this slide's name whose folders agree furthest with the slide's."""
        shared = {path: _shared_parts(slide, path) for path in self._by_name[_last_first(slide)[0]]}
        return [path for path, parts in shared.items() if parts == max(shared.values())]


def read_embedding_files(
    root: Path, digests: Mapping[str, str], all_slides: pd.DataFrame, cases: pd.Series
) -> pd.DataFrame:
    """A table with the embedding file of each slide in use of `cases`.

    Files are read whole, so that their faults show early.
    """
    slides = all_slides[all_slides.excluded.isna() & all_slides.case_id.isin(cases)]
    if not digests or slides.empty:
        return pd.DataFrame(columns=COLUMNS)
    index, owners = EmbeddingIndex(digests), EmbeddingIndex(all_slides.path)

    def file_of(slide: str) -> str:
        matches, name = index.matches(slide), PurePosixPath(embedding_name(slide)).name
        if not matches:
            raise InputError(
                f"{slide}: inputs.embeddings has no {name}, nor a .pt or .npy of that name; "
                "encode the slide, or exclude it in the slide list"
            )
        if len(matches) > 1:
            raise InputError(
                f"{slide}: both {matches[0]} and {matches[1]} match it; point inputs.embeddings "
                "at the features of one encoder"
            )
        if others := set(owners.matches(matches[0])) - {slide}:
            raise InputError(
                f"{slide}: {matches[0]} could also be the embeddings of {min(others)}; "
                "give the slides different names"
            )
        return matches[0]

    paths = each_or_all_faults(file_of, slides.path)
    stored = map_with_progress(
        lambda path: store_embeddings(root / path, digests[path]), paths, "Embeddings"
    )
    if problems := [*_other_encoders(paths, stored), *_repeats(slides, paths, stored)]:
        raise InputError(*problems)
    return slides[["slide_id"]].assign(
        path=paths, md5=[digests[path] for path in paths], tiles=[each.tiles for each in stored]
    )


def _other_encoders(paths: list[str], stored: list[Embeddings]) -> Iterator[str]:
    usual = Counter(each.encoder for each in stored).most_common(1)[0][0]
    for path, each in zip(paths, stored, strict=True):
        if each.encoder != usual:
            yield f"{path}: has {each.encoder}, but most files have {usual}; encode it like those"


def _repeats(slides: pd.DataFrame, paths: list[str], stored: list[Embeddings]) -> Iterator[str]:
    first: dict[str, str] = {}
    for slide, path, each in zip(slides.itertuples(), paths, stored, strict=True):
        here = f"{path} (slide {slide.slide_id}, case {slide.case_id})"
        if each.key in first:
            yield f"{here}: the same embeddings as {first[each.key]}; correct or exclude one"
        first.setdefault(each.key, here)


def _shared_parts(first: str, second: str) -> int:
    pairs = zip(_last_first(first), _last_first(second), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _last_first(path: str) -> tuple[str, ...]:
    return PurePosixPath(composed(embedding_name(path))).parts[::-1]
