"""A saved model's folder: writing it, checking all of it, and loading its image models."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from lungtmb.encoders.catalog import encoder_weights
from lungtmb.errors import InputError
from lungtmb.learning.weights import HUB_FILE, checked_sha256
from lungtmb.models.interface import ARCHITECTURE_FILE, CaseImages, ImageModel, MapSetup
from lungtmb.models.registry import image_model, image_models, is_encoder
from lungtmb.pipeline.files import file_md5, file_sha256, write_json
from lungtmb.pipeline.locations import output_folder
from lungtmb.pipeline.params import Model
from lungtmb.pipeline.stage import STATUS_FILE
from lungtmb.prediction.description import FORMAT_VERSION, Description
from lungtmb.prediction.route import Route

DESCRIPTION_FILE, CHECKSUMS_FILE, CARD_FILE = "model.json", "checksums.json", "MODEL_CARD.md"
IN_A_STUDY = output_folder("model")
# Searched for, since importing DVC or parsing the whole lock would take seconds.
LOCKED_MD5 = re.compile(rf"outs:\s+- path: {IN_A_STUDY.as_posix()}\s+hash: md5\s+md5: (\w+)\.dir")
Loaded = TypeVar("Loaded", bound=ImageModel)


@dataclass(frozen=True)
class SavedModel:
    """A saved model's folder, whose files all match their checksums."""

    folder: Path
    description: Description
    sha256: str  # of the checksums, and so of the whole model

    @classmethod
    def load(cls, folder: Path) -> "SavedModel":
        """The model in `folder`, checked without starting TensorFlow.

        Raises `InputError` if the folder is incomplete, damaged or of a newer format.
        """
        try:
            _check_version(folder)
            return cls(folder, _checked_description(folder), file_sha256(folder / CHECKSUMS_FILE))
        except OSError as error:
            name = Path(error.filename or folder).relative_to(folder)
            raise _damaged(folder, f"{name} cannot be read: {error.strerror}") from error

    def refuse_as_output(self, output: Path) -> None:
        """Raises `InputError` if `output` lies inside the model's folder."""
        if output.resolve().is_relative_to(self.folder.resolve()):
            raise InputError(
                f"{output}: results name patients, and the model's folder gets shared. "
                "Choose an output folder outside it"
            )


class Networks:
    """The trained image models in a saved model's folder, each loaded at its first use.

    `weights` are files of its encoders' weights, each known by its checksum.
    """

    route: Route = "full"

    def __init__(self, model: SavedModel, weights: Iterable[Path] = ()) -> None:
        self._folder, self._model = model.folder.absolute(), model.description
        self._sha256 = model.sha256
        self._loaded: dict[str, ImageModel] = {}
        self._weights: dict[str, Path] = {}  # checked, by their SHA-256
        wanted = {each.network.sha256 for each in self._model.computed.values()}
        for given in weights:
            file = given / HUB_FILE if given.is_dir() else given
            if (sha256 := checked_sha256(file, None, "")) not in wanted:
                raise InputError(
                    f"{file}: no encoder of this model has these weights, whose SHA-256 is "
                    f"{sha256}. {CARD_FILE} in its folder names those that it needs"
                )
            self._weights[sha256] = file

    @cached_property
    def quick(self) -> "Networks":
        """The same image models, as the quick route runs them."""
        quick = copy(self)
        quick.route, quick._loaded = "quick", {}
        return quick

    def weights(self, encoder: str) -> Path:
        """The checked weights of an encoder that the model runs, which no saved model holds.

        They are a file that was given, or else the one in the model's study, or else fetched.
        """
        own = self._model.computed[encoder]
        if (sha256 := own.network.sha256) not in self._weights:
            study = _study_of(self._folder)
            file = study / "local/inputs" / own.file if study and own.file else None
            remedy = (
                f"The model needs them for {encoder}. Get the safetensors file whose SHA-256 is "
                f"{sha256}{f' ({own.file} in its study)' if own.file else ''}, and give it after "
                "`--weights`."
            )
            found = encoder_weights(own.network, file if file and file.exists() else None, remedy)
            self._weights[sha256] = found
        return self._weights[sha256]

    def able_to_read(self, case: CaseImages) -> Iterator[ImageModel]:
        """The image models for which the case has images."""
        kinds = map(image_model, self._model.networks)
        return (self.of(kind) for kind in kinds if kind.images_in(case))

    def of(self, kind: type[Loaded]) -> Loaded:
        """The image model of this kind, which the saved model must have."""
        if kind.name not in self._loaded:
            self._loaded[kind.name] = self._load(kind)
        return cast(Loaded, self._loaded[kind.name])

    def _load(self, kind: type[ImageModel]) -> ImageModel:
        if SavedModel.load(self._folder).sha256 != self._sha256:
            raise InputError(f"{self._folder}: the model changed since it was loaded. Start again")
        block_cells = self._model.preprocessing.block_cells
        setup = MapSetup(self._model.class_weights, block_cells, self.route == "quick")
        try:
            return kind.load(self._folder / kind.name, setup)
        except (ValueError, OSError) as error:  # Keras's and HDF5's
            how = f"the weights in {kind.name} do not fit: {str(error).splitlines()[0]}"
            raise _damaged(self._folder, how) from error


def save_model(
    folder: Path, description: Description, card: str, trained: Mapping[str, Path]
) -> None:
    """Writes a saved model into `folder`. `trained` has each image model's folder, by name."""
    write_json(folder / DESCRIPTION_FILE, description.model_dump(mode="json"))
    (folder / CARD_FILE).write_text(card, encoding="utf-8")
    names = [DESCRIPTION_FILE, CARD_FILE]
    for network, source in trained.items():
        copied = copy_image_model(image_model(network), source, folder / network)
        names += [f"{network}/{name}" for name in copied]
    write_json(folder / CHECKSUMS_FILE, {name: file_sha256(folder / name) for name in names})


def copy_image_model(kind: type[ImageModel], source: Path, folder: Path) -> list[str]:
    """Copies the files that a trained image model needs, and no others. Returns their names."""
    folder.mkdir(exist_ok=True)
    present = {file.name for file in source.iterdir()}
    names = [ARCHITECTURE_FILE, *kind.files(kind.read_architecture(source), present)]
    for name in names:
        shutil.copyfile(source / name, folder / name)
    return names


def refuse_if_left_over(folder: Path) -> None:
    """Raises `InputError` for a study's `data/model` that is not the one in its `dvc.lock`.

    Git does not hold `data/`, so another branch's model stays there after `git checkout`.
    """
    if not (study := _study_of(folder)):
        return
    if (lock := study / "dvc.lock").exists():
        if _dvc_md5(folder) in LOCKED_MD5.findall(lock.read_text("utf-8", "replace")):
            return
    elif (study / "metrics/tmb.json").exists():  # the stages were run here, without DVC
        return
    raise InputError(
        f"{folder}: this is not the model that the study's dvc.lock records. It may be "
        "left from another branch or experiment. Run `dvc checkout` or `dvc repro` in the "
        "study to get this revision's model. To use this one, copy it out of the study"
    )


def _dvc_md5(folder: Path) -> str:
    """DVC's hash of the folder, without any files that a user or file manager added."""
    own = {*_read(folder, CHECKSUMS_FILE, dict[str, str]), CHECKSUMS_FILE, STATUS_FILE}
    present = {path.relative_to(folder).as_posix() for path in folder.rglob("*")}
    names = sorted(own & present)
    with ThreadPoolExecutor() as pool:
        md5s = pool.map(file_md5, (folder / name for name in names))
    listing = [{"md5": md5, "relpath": name} for name, md5 in zip(names, md5s, strict=True)]
    return hashlib.md5(json.dumps(listing).encode(), usedforsecurity=False).hexdigest()


def _damaged(folder: Path, how: str) -> InputError:
    return InputError(
        f"{folder}: the model is damaged or incomplete ({how}). "
        "Copy the whole folder again, or restore it with `dvc checkout --force`"
    )


def _study_of(folder: Path) -> Path | None:
    """The study whose model this is, be it named through a link or itself a link out of one."""
    for path in (folder.absolute(), folder.resolve()):
        if path.match(IN_A_STUDY.as_posix()) and (path.parents[1] / "dvc.yaml").exists():
            return path.parents[1]
    return None


def _check_version(folder: Path) -> None:
    if not (folder / DESCRIPTION_FILE).is_file():
        meant = folder.parent if folder.is_file() else folder / IN_A_STUDY
        remedy = f"A study has its model in {IN_A_STUDY} after `dvc repro` or `dvc pull`"
        raise InputError(
            f"{folder}: not a saved model, which is a folder with a {DESCRIPTION_FILE}. "
            + (f"Give the folder {meant}" if (meant / DESCRIPTION_FILE).is_file() else remedy)
        )
    version = _read(folder, DESCRIPTION_FILE, dict[str, Any]).get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{folder}: the model has format version {version}, which is newer than the "
            f"{FORMAT_VERSION} that this lungtmb reads. Upgrade lungtmb"
        )


def _checked_description(folder: Path) -> Description:
    checksums = _read(folder, CHECKSUMS_FILE, dict[str, str])

    def verified(name: str) -> str:
        if file_sha256(folder / name) != checksums.get(name):
            raise _damaged(folder, f"{name} does not match its checksum")
        return name

    # The format says which files to open. The list of checksums never does.
    description = _read(folder, verified(DESCRIPTION_FILE), Description)
    verified(CARD_FILE)
    if taken := [name for name in description.encoders if not is_encoder(name)]:
        raise InputError(
            f"{folder}: its encoder {taken[0]} has the name of an image model in this lungtmb. "
            "Run lungtmb outside the study that added that model"
        )
    for network in description.networks:
        if not (kind := image_models(description.encoders).get(network)):
            refuse_if_left_over(folder)  # the likelier cause, inside a study
            raise InputError(
                f"{folder}: it uses the image model {network}, which this lungtmb lacks. Run "
                "lungtmb in the study that trained it, or add that model to lungtmb/models"
            )
        built = _read(folder, verified(f"{network}/{ARCHITECTURE_FILE}"), kind.architecture_type)
        listed = [Path(name) for name in checksums if Path(name).parent.name == network]
        for name in kind.files(
            built, {file.name for file in [*listed, *(folder / network).iterdir()]}
        ):
            verified(f"{network}/{name}")
    return description


def _read(folder: Path, name: str, model: type[Model]) -> Model:
    try:
        return TypeAdapter(model).validate_json((folder / name).read_bytes())
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        if fault["type"] in {"extra_forbidden", "unexpected_keyword_argument"}:
            raise InputError(
                f"{folder}: {name} has {place}, which this lungtmb does not know. Upgrade lungtmb"
            ) from error
        raise _damaged(folder, ": ".join(filter(None, [name, place, fault["msg"]]))) from error
