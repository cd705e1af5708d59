"""LungCNN-Histo from another study's saved model: whether it suits this study, and its record."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from lungtmb.models.histology.settings import HistologyNetwork
from lungtmb.pipeline.files import read_json
from lungtmb.settings import Settings
from lungtmb.slides.settings import ClassSettings

BORROWED_FILE = "borrowed.json"
SHAPE_KEYS = ("context_px", "width")  # the settings that decide the shapes of a replica's weights


class Borrowed(Settings):
    """Where a study's LungCNN-Histo came from, and whether the study trained it further."""

    sha256: str  # of the lender's whole saved model
    trained_further: bool

    @classmethod
    def recorded_in(cls, folder: Path) -> Self | None:
        """The record beside a network's weights, or None if the study made it alone."""
        file = folder / BORROWED_FILE
        return cls(**read_json(file)) if file.exists() else None

    @property
    def statement(self) -> str:
        """What a reader of the study's results must know."""
        use = "and used unchanged, so none of this study's annotations trained it"
        if self.trained_further:
            use = "and trained further on this study's annotations"
        return (
            f"LungCNN-Histo was borrowed from the saved model with the SHA-256 {self.sha256}, "
            f"{use}. A saved model names no case, so nobody can tell from it whether this study's "
            "patients trained it. If they did, results that rest on its maps may be too good."
        )


class StartingWeights(NamedTuple):
    """Borrowed replicas from which training starts."""

    sha256: str  # of the lender's whole saved model
    replicas: Sequence[Path]
    classes: list[str]  # that they learnt
    study_classes: list[str]  # that this study's labels index


def class_faults(learnt: Sequence[str], tumor: Sequence[str], own: ClassSettings) -> Iterator[str]:
    """Why maps of the `learnt` classes would be misread in a study with the classes `own`.

    `tumor` has the classes that the lender counts as tumour.
    """
    if foreign := [name for name in learnt if name not in own.names]:
        yield f"It maps classes that this study does not have: {', '.join(foreign)}."
    shared = [name for name in learnt if name in own.names]
    if disputed := [name for name in shared if (name in tumor) != (name in own.tumor)]:
        yield f"Only one of the two studies counts these as tumour: {', '.join(disputed)}."


def shape_faults(borrowed: HistologyNetwork, own: HistologyNetwork) -> Iterator[str]:
    """The settings to change before the `borrowed` weights fit this study's replicas."""
    for key in SHAPE_KEYS:
        if (theirs := getattr(borrowed, key)) != getattr(own, key):
            yield f"To train it further, set train_histology.network.{key} to {theirs}."
