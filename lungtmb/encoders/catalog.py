"""From the encoder that a user names to its full description and its checked weights.

Nothing here imports TensorFlow.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Self

from pydantic import Field, ValidationError, model_validator

from lungtmb.encoders import configs
from lungtmb.encoders.architecture import (
    LARGEST_TILE_PX,
    SMALLEST_TILE_PX,
    Architecture,
    Pooling,
    Preprocessing,
    Side,
    TransformerWeights,
)
from lungtmb.encoders.configs import Config
from lungtmb.encoders.published import PUBLISHED, Published
from lungtmb.errors import InputError
from lungtmb.learning.settings import REPOSITORY, SHA256
from lungtmb.learning.weights import (
    HUB_FILE,
    Tensors,
    checked_sha256,
    download,
)
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.locations import local_folder
from lungtmb.settings import InputName, Settings

USUAL_MPP = 0.5  # 20x
CONFIG_FILE, PREPROCESSOR_FILE = "config.json", "preprocessor_config.json"
WEIGHTS_FILES = [HUB_FILE, "pytorch_model.bin"]  # the second only to say how to convert it
WITHOUT_DOWNLOAD = "To do without the download, give a safetensors file of its weights as well."


class EncoderChoice(Settings):
    """An encoder as a user asks for it.

    `name` is a published encoder's, or a Hugging Face repository. `file` is a safetensors file
    to use in place of a download; without a published name, its config.json lies beside it.

    A tile is `tile_um` wide, and is read at `mpp` µm a pixel. Either alone sets the other, since
    the encoder takes so many pixels. With both, the tile is resized as the encoder's makers do.
    """

    name: str | None = Field(None, min_length=1)
    file: str | None = Field(None, min_length=1)
    sha256: str | None = Field(None, pattern=SHA256)
    mpp: float | None = Field(None, ge=0.05, le=32)
    tile_um: float | None = Field(None, ge=4, le=8192)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not (self.name or self.file):
            raise ValueError("give an encoder's `name`, or a safetensors `file`")
        if self.mpp and self.tile_um:
            side_px = round(self.tile_um / self.mpp)
            if not SMALLEST_TILE_PX <= side_px <= LARGEST_TILE_PX:
                raise ValueError(
                    f"tiles of {self.tile_um:g} µm at {self.mpp:g} µm a pixel would be {side_px} "
                    f"px wide, and must be {SMALLEST_TILE_PX} to {LARGEST_TILE_PX}"
                )
        return self


class StudyEncoderChoice(EncoderChoice):
    """An encoder in `params.yaml`. Its `file` is in local/inputs, and its weights are pinned."""

    file: InputName | None = None


class TileEncoder(Settings):
    """Everything that decides a tile's vector, and what a reader should know of the encoder.

    It holds no path, so a saved model can record it. None means unknown.
    """

    name: str
    repository: str | None = Field(pattern=REPOSITORY)  # None if only a file has these weights
    sha256: str = Field(pattern=SHA256)
    architecture: Architecture
    preprocessing: Preprocessing
    pooling: Pooling
    tile_px: Side  # of the tiles that it is handed
    tile_um: float = Field(gt=0)
    licence: str | None
    gated: bool | None
    saw_tcga: bool | None

    @property
    def width(self) -> int:
        """How many numbers a tile's vector has."""
        return self.architecture.width * (2 if self.pooling == "class token and mean" else 1)

    @property
    def mpp(self) -> float:
        """The µm that a pixel of its tiles spans."""
        return self.tile_um / self.tile_px


def resolve_encoder(choice: EncoderChoice) -> tuple[TileEncoder, Path]:
    """The chosen encoder's description, and the file of its weights, downloaded if need be.

    Raises `InputError` if the weights cannot be had, have another checksum, or do not fill a
    transformer that is known in every detail; and for a study that has not pinned them.
    """
    name, repository = _identify(choice.name) if choice.name else (None, None)
    file = _local_file(choice)
    with _refusing(name or str(choice.file)):  # before gigabytes are downloaded
        entry = _entry(name, repository, file)
    pinned = choice.sha256 or entry.sha256
    path = file or download(str(repository), HUB_FILE, WITHOUT_DOWNLOAD, pinned)
    remedy = "Fetch it again; or, if these are the weights that you want, give theirs as `sha256`."
    sha256 = checked_sha256(path, pinned, remedy)
    name = name or f"{path.stem}-{sha256[:8]}"
    with _refusing(name):
        weights = TransformerWeights(path, entry.facts["library"])
        architecture = weights.architecture(entry.facts, name)
        if (crop_px := entry.preprocessing.crop_px) % (square_px := architecture.square_px):
            raise ValueError(
                f"its input of {crop_px} px is no multiple of its squares' {square_px}"
            )
    if isinstance(choice, StudyEncoderChoice) and not pinned:
        raise InputError(
            f"A study pins the weights of {name}, so that other weights always mean another run. "
            f'If {path} has the ones that you want, add to this encoder: sha256: "{sha256}"'
        )
    if entry.sha256 not in (None, sha256):  # trained further, on who knows what
        entry = entry._replace(repository=None, licence=None, gated=None, saw_tcga=None)
    tile_px, tile_um = _tile_size(choice, entry)
    encoder = TileEncoder(
        name=name,
        repository=entry.repository,
        sha256=sha256,
        architecture=architecture,
        preprocessing=entry.preprocessing,
        pooling=entry.pooling,
        tile_px=tile_px,
        tile_um=tile_um,
        licence=entry.licence,
        gated=entry.gated,
        saw_tcga=entry.saw_tcga,
    )
    return encoder, path


def encoder_weights(encoder: TileEncoder, file: Path | None, remedy: str) -> Path:
    """The checked file of an encoder's weights: `file` if given, or else its repository's.

    Raises `InputError` if they cannot be had. `remedy` says how the user can name a file.
    """
    if not (file or encoder.repository):
        raise InputError(f"The weights of {encoder.name} cannot be downloaded. {remedy}")
    path = file or download(str(encoder.repository), HUB_FILE, remedy, encoder.sha256)
    mismatch = f"These are not the weights of {encoder.name} that were used before. {remedy}"
    checked_sha256(path, encoder.sha256, mismatch)
    return path


def _identify(given: str) -> tuple[str, str | None]:
    """An encoder's name and repository, from either of them as people write it."""
    given = re.sub(r"^(hf[-_]hub:|https://huggingface\.co/)", "", given.strip()).rstrip("/")
    for name, entry in PUBLISHED.items():
        repository = str(entry.repository).casefold()
        if given.casefold() in (name, repository, repository.partition("/")[2]):
            return name, entry.repository
    if re.fullmatch(r"(vit|deit3?)_\w+\.[\w.-]+", given):  # timm's name, with its tag
        given = f"timm/{given}"
    if not re.fullmatch(REPOSITORY, given):
        near = "".join(f" Is it {name}?" for name in get_close_matches(given, PUBLISHED, 1))
        raise InputError(
            f"No encoder is called {given}.{near} Give a Hugging Face repository as owner/name, a "
            f"safetensors file, or one of: {', '.join(PUBLISHED)}."
        )
    return given, given


def _local_file(choice: EncoderChoice) -> Path | None:
    if not choice.file:
        return None
    in_study = isinstance(choice, StudyEncoderChoice)
    path = local_folder() / "inputs" / choice.file if in_study else Path(choice.file).expanduser()
    if path.is_dir():  # a copy of a repository
        path = next((path / name for name in WEIGHTS_FILES if (path / name).exists()), path)
    if not path.is_file():
        advice = " Link the encoder's weights there." if in_study else ""
        raise InputError(f"{path} is neither a file nor a folder with a {HUB_FILE}.{advice}")
    Tensors(path)  # a PyTorch checkpoint is told how to convert it, before it is asked for more
    return path


def _read_config(name: str, weights: Path | None, repository: str | None) -> Config:
    """A JSON file beside local weights, or else in the repository."""
    if weights and weights.with_name(name).exists():
        path = weights.with_name(name)
    elif repository:
        path = download(repository, name, f"A {name} beside a local file of weights is used first.")
    else:
        raise InputError(
            f"Nothing says which encoder {weights} is. Put its {name} beside it, or also give "
            f"its name: {', '.join(PUBLISHED)}."
        )
    try:
        return dict(read_json(path))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{path} cannot be read as a JSON object: {error}") from error


def _entry(name: str | None, repository: str | None, file: Path | None) -> Published:
    """The published entry of that name, or one that is made from the encoder's config files."""
    if entry := PUBLISHED.get(name or ""):
        if "heads" in entry.facts:
            return entry
        facts = configs.transformers_design(_read_config(CONFIG_FILE, file, repository)).facts
        return entry._replace(facts=facts | entry.facts)
    if "architecture" in (main := _read_config(CONFIG_FILE, file, repository)):
        design, preprocessing = configs.timm_design(main), configs.timm_preprocessing(main)
    elif "model_type" in main:
        design = configs.transformers_design(main)
        processor = _read_config(PREPROCESSOR_FILE, file, repository)
        preprocessing = configs.transformers_preprocessing(processor)
    else:
        raise ValueError(
            "its config gives neither timm's architecture nor transformers' model_type"
        )
    licence = main.get("pretrained_cfg", {}).get("license")
    return Published(
        repository,
        design.facts,
        preprocessing,
        tile_px=preprocessing.resize_px,
        licence=str(licence) if licence else None,
        pooling=design.pooling,
    )


def _tile_size(choice: EncoderChoice, entry: Published) -> tuple[int, float]:
    """The side of a tile, in pixels and in µm."""
    if not choice.tile_um:
        return entry.tile_px, entry.tile_px * (choice.mpp or USUAL_MPP)
    if choice.mpp:
        return round(choice.tile_um / choice.mpp), choice.tile_um
    return entry.preprocessing.resize_px, choice.tile_um  # so that it is resampled only once


@contextmanager
def _refusing(name: str) -> Iterator[None]:
    """A context that reports what is unsupported or malformed in an encoder's config files."""
    refusal = f"lungtmb cannot run the encoder {name}"
    try:
        yield
    except ValidationError as error:
        faults = [": ".join([*map(str, each["loc"]), each["msg"]]) for each in error.errors()]
        raise InputError(f"{refusal}: {'; '.join(faults)}.") from error
    except KeyError as error:
        raise InputError(f"{refusal}: its config does not give {error}.") from error
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"{refusal}: {error}.") from error
