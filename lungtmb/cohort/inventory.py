"""Lists every input file with its MD5, reading only the files that have changed."""

import os
from collections import Counter, defaultdict
from pathlib import Path

from lungtmb.cohort.settings import Folders, InputSettings
from lungtmb.errors import InputError
from lungtmb.pipeline.checksums import joined_md5, remembered_md5s
from lungtmb.pipeline.files import visible_files
from lungtmb.pipeline.locations import SYNTHETIC, local_folder
from lungtmb.slides.annotations.names import (
    IMAGE_SUFFIXES,
    MAP_MARK,
    OUTLINE_SUFFIXES,
    READ_FORMATS,
    has_reader,
    looks_like_outlines,
)
from lungtmb.slides.embeddings.encoder import (
    EMBEDDING_SUFFIXES,
    is_embedding_file,
    without_bare_copies,
)
from lungtmb.slides.formats import (
    SLIDE_SUFFIXES,
    companion_files,
    one_file_per_slide,
    why_not_found,
)
from lungtmb.tables.settings import AS_WRITTEN, Reading

Digests = dict[str, str]  # by path inside the inputs folder

SUFFIXES = {
    "slides": SLIDE_SUFFIXES,
    "annotations": {*OUTLINE_SUFFIXES, *IMAGE_SUFFIXES},
    "embeddings": EMBEDDING_SUFFIXES,
}
NAME_THE_SOURCE = (
    f"While inputs.source is {SYNTHETIC}, the inputs are generated. To use those in local/inputs, "
    "set it to a name for your cohort, such as `hospital`."
)


def take_inventory(
    root: Path,
    inputs: InputSettings,
    reading: Reading = AS_WRITTEN,
    imported: Folders | None = None,
) -> dict[str, Digests]:
    """The MD5 of every input file, under `tables`, `slides`, `annotations` and `embeddings`."""
    features = [table.file for table in inputs.features.values()]
    others = [*features, *filter(None, [inputs.manifest, inputs.slide_list])]
    tables = [file for name in inputs.tables for file in _table_files(root / name)]
    files = {"tables": tables + [root / name for name in others]}
    files |= {kind: [] for kind in SUFFIXES}
    folders = _folders(inputs, imported)
    if inputs.source == SYNTHETIC:
        _refuse_own_files([*inputs.tables, *others, *(folder for _, folder in folders)])
    problems = [why_not_found(path, "a file") for path in files["tables"] if not path.is_file()]
    for kind, folder in folders:
        found = visible_files(root / folder)
        read = _read_files(kind, found)
        if kind == "annotations":
            _refuse_unread_outlines(found, read, root)
        if not read:
            wanted = f"a folder of {kind} ({' '.join(sorted(SUFFIXES[kind]))})"
            problems.append(why_not_found(root / folder, wanted))
        files[kind] += without_bare_copies(read) if kind == "embeddings" else read
        # A broken link without a suffix stood for a folder, such as a rater's.
        problems += [why_not_found(p, "a folder") for p in found if not (p.suffix or p.exists())]
    if problems:
        raise InputError(*dict.fromkeys(problems), _remedy(root, inputs.source))
    if inputs.slide_list and not inputs.slides:
        files["slides"] = _listed_slides(root / inputs.slide_list, reading)
    else:
        files["slides"] = one_file_per_slide(files["slides"])
    # Where one folder holds the other, an image belongs to the inner; in one folder, it is a slide.
    masks_inside = str(inputs.annotations).startswith(f"{inputs.slides}/")
    outer, inner = ("slides", "annotations") if masks_inside else ("annotations", "slides")
    files[outer] = sorted(set(files[outer]) - set(files[inner]))

    parts = {path: parts_of(path) for paths in files.values() for path in paths}
    # The cohort stage reports a broken link, unless the slide list excludes it.
    unwanted = _outside_manifest(root, inputs, files["embeddings"])
    present = [p for each in parts.values() for p in each if p not in unwanted and p.exists()]
    digests = defaultdict(str, remembered_md5s(present))
    joined = {path: joined_md5(digests[part] for part in each) for path, each in parts.items()}
    return {
        kind: {inventory_name(path, root): joined[path] for path in paths}
        for kind, paths in files.items()
    }


def annotation_files(folder: Path) -> list[Path]:
    """A folder's annotation files. Raises `InputError` for outlines that no reader takes."""
    found = visible_files(folder)
    _refuse_unread_outlines(found, read := _read_files("annotations", found), folder)
    return read


def count_unread(
    root: Path, inputs: InputSettings, imported: Folders | None = None
) -> dict[str, int]:
    """The number of files in the input folders that no reader takes, by suffix."""
    found = [(kind, visible_files(root / folder)) for kind, folder in _folders(inputs, imported)]
    read = {path for kind, paths in found for path in _read_files(kind, paths)}
    unread = {path for _, paths in found for path in paths} - read
    return dict(Counter(path.suffix.lower() for path in sorted(unread)))


def inventory_name(path: Path, root: Path) -> str:
    """A file's path inside the inputs folder, or its full path if it lies outside."""
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def parts_of(path: Path) -> list[Path]:
    """The files whose content makes this one's digest."""
    return [path, *companion_files(path)]


def _folders(inputs: InputSettings, imported: Folders | None) -> list[tuple[str, str]]:
    """Each input folder, after the kind of file that it holds."""
    named = [("slides", inputs.slides), ("annotations", inputs.annotations)]
    named += [("embeddings", folder) for folder in inputs.embedding_folders(imported).values()]
    return [(kind, folder) for kind, folder in named if folder]


def _read_files(kind: str, found: list[Path]) -> list[Path]:
    """Those of a folder's files that a reader of this kind takes."""
    read = {path for path in found if path.suffix.lower() in SUFFIXES[kind]}
    if kind == "annotations":
        read |= {path for path in found if has_reader(path) and looks_like_outlines(path)}
        # `predict` writes each map twice, and the picture adds nothing to the regions.
        maps = [path for path in read if path.name.endswith(f"{MAP_MARK}.geojson")]
        read -= {path.with_suffix(".ome.tif") for path in maps}
    return sorted(read)


def _refuse_unread_outlines(found: list[Path], read: list[Path], root: Path) -> None:
    """Raises for outlines that no reader takes, as a rater's work would be left out.

    The backup of a file that is read is no loss.
    """
    taken = set(read)
    others = [path for path in found if taken.isdisjoint([path, path.with_suffix("")])]
    if unread := [inventory_name(path, root) for path in others if looks_like_outlines(path)]:
        raise InputError(
            *(f"{name}: looks like outlines, but not of a kind that is read" for name in unread),
            f"Export or rename each as one of {READ_FORMATS}, or move it out of that folder.",
        )


def _refuse_own_files(names: list[str]) -> None:
    """Raises if the user has linked files for which the demo's of the same names would pass."""
    if own := [name for name in names if os.path.lexists(local_folder() / "inputs" / name)]:
        raise InputError(
            f"Your {', '.join(own)} would not be read. {NAME_THE_SOURCE} "
            "To run the synthetic cohort, move them out of that folder."
        )


def _remedy(root: Path, source: str) -> str:
    if source == SYNTHETIC:
        return NAME_THE_SOURCE
    held = ", ".join(sorted(path.name for path in root.glob("[!.]*"))) or "nothing"
    return (
        f"{root} holds {held}. Link the files there, or correct `inputs` in params.yaml, "
        "where null or [] stands for what you lack."
    )


def _outside_manifest(root: Path, inputs: InputSettings, files: list[Path]) -> set[Path]:
    """The files that are counted but never read, since a folder may hold all of TCGA."""
    if not (inputs.manifest and files):
        return set()
    from lungtmb.cohort.embedding_table import Manifest  # pandas is slow to import

    manifest = Manifest(root / inputs.manifest)
    return {file for file in files if manifest.leaves_out(file.name)}


def _table_files(path: Path) -> list[Path]:
    """A table's file, or the MAF files in a folder."""
    if not path.is_dir():
        return [path]
    from lungtmb.tables.maf import maf_files  # pandas is slow to import

    return maf_files(path)


def _listed_slides(slide_list: Path, reading: Reading) -> list[Path]:
    """The slide list's files that exist. The cohort stage reports the others by row."""
    from lungtmb.cohort.slide_list import listed_files  # pandas is slow to import

    files = listed_files(slide_list, reading)
    return sorted(file for file in files if file.is_file() and not is_embedding_file(file.name))
