"""Encodes slides outside a study, into one `.h5` file each, as TRIDENT lays them out."""

import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from filelock import FileLock

from lungtmb.cohort.inventory import parts_of
from lungtmb.encoders.catalog import EncoderChoice, TileEncoder, resolve_encoder
from lungtmb.encoders.encoding import DTYPE, described, encode_slide, magnification
from lungtmb.errors import InputError, LungtmbError, each_or_all_faults
from lungtmb.pipeline.checksums import JOURNAL_FILE, joined_md5, remembered_md5s
from lungtmb.pipeline.files import flush, hide_from_git, visible_files
from lungtmb.pipeline.locations import SCHEDULER_VARIABLE
from lungtmb.pipeline.parallel import map_with_progress
from lungtmb.slides.embeddings.encoder import HDF5_SUFFIX, embedding_name
from lungtmb.slides.embeddings.files import BLOCK_NUMBERS, DIGEST_ATTRIBUTE, open_embeddings
from lungtmb.slides.embeddings.store import Embeddings
from lungtmb.slides.formats import SLIDE_SUFFIXES, one_file_per_slide, why_not_found
from lungtmb.slides.reading.header import open_given_slide
from lungtmb.slides.reading.opening import SCALE_DOUBT, open_file
from lungtmb.slides.reading.reader import Slide, SlideFile
from lungtmb.slides.tiles import OVERVIEW_FILE, survey_slide

STORE_FOLDER = ".lungtmb-encoding"  # checksums, and the vectors of an unfinished slide
MD5_ATTRIBUTE, MPP_ATTRIBUTE = "lungtmb_slide_md5", "lungtmb_slide_mpp"


class _Job(NamedTuple):
    file: SlideFile
    target: Path


def encode_slides(
    slides: str | Path | Iterable[str | Path],
    output: str | Path,
    encoder: str | EncoderChoice,
    *,
    mpp: float | None = None,
) -> dict[Path, Path]:
    """Writes each slide's tile embeddings into `output`, and returns each slide's file.

    `slides` are files, or folders to search. `encoder` is a name, or a choice of weights and
    tiles. `mpp` is the scanner's microns per pixel, for files that state none; it overrules a
    stated one if the choice has its own `mpp` too. Finished slides are skipped. Those that cannot
    be encoded stop no other, and are all named in one `InputError` at the end.
    """
    given = [slides] if isinstance(slides, str | Path) else slides
    paths, output, problems = _slides_among(map(Path, given)), Path(output), list[str]()
    choice = EncoderChoice(name=encoder) if isinstance(encoder, str) else encoder
    scales = {}
    for path in paths:
        try:
            scales[path] = _scale(path, mpp, choice, alone=len(paths) == 1)
        except InputError as error:
            problems += error.problems
    if not scales:
        raise InputError(*problems)
    tile_encoder, weights = resolve_encoder(choice)
    targets = {path: output / name for path, name in zip(paths, _file_names(paths), strict=True)}
    store = output.absolute() / STORE_FOLDER
    encode = partial(_encode_job, encoder=tile_encoder, weights=weights.absolute(), store=store)
    _refuse_other_embeddings(output, tile_encoder)
    try:
        patterns = [f"*{HDF5_SUFFIX}", f"/{STORE_FOLDER}"] if output.exists() else ["*"]
        store.mkdir(parents=True, exist_ok=True)
        hide_from_git(output, patterns, "Embeddings are named after patients' slides.")
        md5s = remembered_md5s([part for path in scales for part in parts_of(path)], store)
        md5s = {path: joined_md5(md5s[part] for part in parts_of(path)) for path in scales}
        jobs = [_Job(SlideFile(path, md5s[path], scales[path]), targets[path]) for path in scales]
        if os.environ.get(SCHEDULER_VARIABLE):
            map_with_progress(encode, jobs, "Slides", distributed=True)
        else:
            each_or_all_faults(partial(encode, progress=True), jobs)
    except InputError as error:
        problems += error.problems
    except OSError as error:
        raise LungtmbError(
            f"{error.filename or output}: {error.strerror or error}. Put that right or choose "
            "another output folder, and run again: finished slides are kept."
        ) from error
    if problems:
        done = sum(target.exists() for target in targets.values())
        raise InputError(*problems, f"Slides with a file in {output}: {done} of {len(paths)}.")
    return targets


def _slides_among(given: Iterable[Path]) -> list[Path]:
    """The named files and the slides in the named folders, each once."""
    slides: dict[Path, Path] = {}
    for path in given:
        found = [path]
        if path.is_dir():
            found = [each for each in visible_files(path) if each.suffix.lower() in SLIDE_SUFFIXES]
        if not found:
            wanted = f"a folder of slides ({' '.join(sorted(SLIDE_SUFFIXES))})"
            raise InputError(why_not_found(path, wanted))
        for each in found:  # a link keeps its own name
            slides.setdefault(each.parent.resolve() / each.name, each)
    if not slides:
        raise InputError("Give at least one slide.")
    return one_file_per_slide(slides.values())


def _file_names(slides: Sequence[Path]) -> list[Path]:
    """Each slide's `.h5` name. Namesakes keep the folders, or else the suffixes, that differ."""
    folders = defaultdict(list)
    for slide in slides:
        folders[embedding_name(slide.name).casefold()].append(slide.parent.resolve())

    def file_name(slide: Path) -> Path:
        name, folder = embedding_name(slide.name), slide.parent.resolve()
        of_namesakes = folders[name.casefold()]
        if of_namesakes.count(folder) > 1:
            name = slide.name + HDF5_SUFFIX
        return folder.relative_to(os.path.commonpath(of_namesakes)) / name

    return list(map(file_name, slides))


def _scale(path: Path, mpp: float | None, choice: EncoderChoice, *, alone: bool) -> float:
    """A slide's microns per pixel. Raises `InputError` if that is unknown or in doubt.

    `mpp` may be meant for the run's other slides, or be mistaken for the scale to encode at. So it
    overrules a file only if that scale is given too, or if it makes a lone slide's scale finer.
    """
    scale = stated = open_given_slide(path, mpp).mpp
    if mpp is not None:
        with suppress(InputError):  # the usual reason to give one
            stated = Slide(path).mpp
    if scale != stated and (choice.mpp or (alone and scale < stated)):
        print(f"Warning: {path}: mpp {scale:g} overrides its own {stated:g}", file=sys.stderr)
        return scale
    if abs(scale / stated - 1) > SCALE_DOUBT:
        raise InputError(
            f"{path}: not encoded, as it states {stated:g} µm/px, and `--mpp` says that it was "
            f"scanned at {scale:g}. Leave `--mpp` out for this slide: the scale to encode at is "
            "`--tile-mpp`, 0.5 by default. If the file is wrong, give both"
        )
    return stated


def _refuse_other_embeddings(output: Path, encoder: TileEncoder) -> None:
    """Raises `InputError` if the folder holds embeddings that would not go with these."""
    wanted = described(encoder)
    for path in sorted(output.glob(f"[!.]*{HDF5_SUFFIX}")):
        found = wanted
        with suppress(InputError), open_embeddings(path) as file:  # it may hold anything else
            found = file.encoder
        if found.digest != wanted.digest:
            raise InputError(
                f"{path}: has {found}, and this run would add {wanted}. "
                "Give each encoder and size of tile its own output folder."
            )


def _encode_job(
    job: _Job, encoder: TileEncoder, weights: Path, store: Path, progress: bool = False
) -> None:
    file, scratch = job.file, store / job.file.md5
    with FileLock(scratch.with_suffix(".lock")):  # jobs on a cluster may share the folder
        unusable = None
        if not _is_finished(job, encoder):
            scratch.mkdir(exist_ok=True)
            shutil.copyfile(store / JOURNAL_FILE, scratch / JOURNAL_FILE)
            try:
                survey_slide(file, scratch)
            finally:  # at once, so that not even a kill leaves a picture of the patient's tissue
                for overview in scratch.glob(f"*/*/{OVERVIEW_FILE}"):
                    overview.unlink()
            embeddings = encode_slide(file, encoder, weights, scratch, progress=progress)
            if not (unusable := embeddings.unusable):
                _write_features(written := scratch / "features", embeddings, job, encoder)
                flush(written)
                job.target.parent.mkdir(parents=True, exist_ok=True)
                _is_finished(job, encoder)  # raises if a namesake has taken the place meanwhile
                written.replace(job.target)
        shutil.rmtree(scratch, ignore_errors=True)
    if unusable:
        raise InputError(f"{file.path}: not encoded: {unusable}")


def _is_finished(job: _Job, encoder: TileEncoder) -> bool:
    """Whether the slide's file is there, and from the same scale.

    Raises `InputError` if its place holds anything but this slide through this encoder.
    """
    file, target = job
    if not os.path.lexists(target):
        return False
    made = {}
    with suppress(OSError, KeyError), h5py.File(target, "r", locking=False) as hdf5:
        made = dict(hdf5["features"].attrs)
    if DIGEST_ATTRIBUTE not in made:
        holds = "was not written by lungtmb, or is damaged"
    elif made[MD5_ATTRIBUTE] != file.md5:
        holds = "is of another slide, or of an earlier version of this one"
    elif made[DIGEST_ATTRIBUTE] != described(encoder).digest:
        holds = "is from another encoder or size of tile"
    else:
        return bool(made[MPP_ATTRIBUTE] == file.mpp)
    raise InputError(
        f"{file.path}: not encoded, as {target} {holds}. Move or delete that, or choose another "
        "output folder"
    )


def _write_features(path: Path, embeddings: Embeddings, job: _Job, encoder: TileEncoder) -> None:
    """Writes a slide's `features` and `coords` with TRIDENT's attributes, and what made them."""
    file, target = job
    with open_file(file.path) as slide:
        width, height = slide.dimensions
    power, side = magnification(encoder), round(embeddings.side or 0)
    # TRIDENT saves the folder's path, which would travel with a shared file.
    named = {"name": _text(target.stem), "savetodir": "."}
    with h5py.File(path, "w", locking=False) as hdf5:  # network drives may refuse locks
        features = hdf5.create_dataset("features", (embeddings.tiles, encoder.width), DTYPE)
        for start in range(0, embeddings.tiles, step := BLOCK_NUMBERS // encoder.width):
            features[start : start + step] = embeddings.read(slice(start, start + step))
        features.attrs.update(named, encoder=_text(encoder.name), weights_sha256=encoder.sha256)
        features.attrs[DIGEST_ATTRIBUTE] = embeddings.encoder.digest
        features.attrs.update({MD5_ATTRIBUTE: file.md5, MPP_ATTRIBUTE: file.mpp})
        hdf5["coords"] = embeddings.corners().astype(np.int64)
        hdf5["coords"].attrs.update(
            named,
            patch_size=encoder.tile_px,
            patch_size_level0=side,
            target_magnification=power,
            # Not the objective's: TRIDENT works out a tile's side from the ratio of the two.
            level0_magnification=power * side / encoder.tile_px,
            overlap=0,
            level0_width=width,
            level0_height=height,
        )


def _text(name: str) -> str:
    """A name as HDF5 can store it, even if its bytes are not UTF-8."""
    return os.fsencode(name).decode(errors="replace")
