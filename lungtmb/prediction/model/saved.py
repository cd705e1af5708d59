"""Writes a model's folder, and checks all of it before any network is built."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from lungtmb.errors import InputError
from lungtmb.histology.settings import PROBE_FILE
from lungtmb.learning.settings import ARCHITECTURE_FILE
from lungtmb.pipeline.files import file_sha256, write_json
from lungtmb.pipeline.params import Model
from lungtmb.prediction.model.description import (
    ARCHITECTURES,
    FORMAT_VERSION,
    Description,
    HistologyArchitecture,
)

DESCRIPTION_FILE, CHECKSUMS_FILE, CARD_FILE = "model.json", "checksums.json", "MODEL_CARD.md"


def save_model(
    folder: Path, description: Description, card: str, trained: Mapping[str, Path]
) -> None:
    """`trained` has the folder that each network was trained into."""
    write_json(folder / DESCRIPTION_FILE, description.model_dump(mode="json"))
    (folder / CARD_FILE).write_text(card, encoding="utf-8")
    names = [DESCRIPTION_FILE, CARD_FILE]
    for network, source in trained.items():
        (folder / network).mkdir(exist_ok=True)
        for file in [source / ARCHITECTURE_FILE, *sorted(source.glob("*.weights.h5"))]:
            shutil.copyfile(file, folder / network / file.name)
            names.append(f"{network}/{file.name}")
    write_json(folder / CHECKSUMS_FILE, {name: file_sha256(folder / name) for name in names})


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    description: Description
    sha256: str  # of the checksums, and so of the whole model

    @classmethod
    def load(cls, folder: Path) -> "SavedModel":
        """Raises `InputError` if the folder is incomplete, damaged or of a newer format."""
        try:
            _check_version(folder)
            return cls(folder, _checked_description(folder), file_sha256(folder / CHECKSUMS_FILE))
        except OSError as error:
            name = Path(error.filename or folder).relative_to(folder)
            raise damaged(folder, f"{name} cannot be read: {error.strerror}") from error

    def refuse_as_output(self, output: Path) -> None:
        if output.resolve().is_relative_to(self.folder.resolve()):
            raise InputError(
                f"{output}: results name patients, and the model's folder gets shared. "
                "Choose an output folder outside it"
            )


def damaged(folder: Path, how: str) -> InputError:
    return InputError(
        f"{folder}: the model is damaged or incomplete ({how}). "
        "Copy the whole folder again, or restore it with `dvc checkout --force`"
    )


def _check_version(folder: Path) -> None:
    if not (folder / DESCRIPTION_FILE).is_file():
        raise InputError(
            f"{folder}: not a saved model, as it has no {DESCRIPTION_FILE}. "
            "A study has its model in data/model after `dvc repro` or `dvc pull`"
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
            raise damaged(folder, f"{name} does not match its checksum")
        return name

    # The format says which files to open. The list of checksums never does.
    description = _read(folder, verified(DESCRIPTION_FILE), Description)
    verified(CARD_FILE)
    for network in description.networks:
        built = _read(folder, verified(f"{network}/{ARCHITECTURE_FILE}"), ARCHITECTURES[network])
        for member in range(built.members):
            verified(f"{network}/{member}.weights.h5")
        if isinstance(built, HistologyArchitecture) and built.network.probe:
            verified(f"{network}/{PROBE_FILE}")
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
        raise damaged(folder, ": ".join(filter(None, [name, place, fault["msg"]]))) from error
