"""Loads the image models of a saved model, each when it is first needed."""

from collections.abc import Iterator
from typing import TypeVar, cast

from lungtmb.errors import InputError
from lungtmb.models.interface import CaseImages, ImageModel, MapSetup
from lungtmb.models.registry import image_models
from lungtmb.prediction.model.saved import SavedModel, damaged

Model = TypeVar("Model", bound=ImageModel)


class Networks:
    """The trained image models in a saved model's folder."""

    def __init__(self, model: SavedModel) -> None:
        self._folder, self._model = model.folder.absolute(), model.description
        self._sha256 = model.sha256
        self._loaded: dict[str, ImageModel] = {}

    def able_to_read(self, case: CaseImages) -> Iterator[ImageModel]:
        """Those for which the case has images."""
        kinds = (image_models()[name] for name in self._model.networks)
        return (self.of(kind) for kind in kinds if getattr(case, kind.reads))

    def of(self, kind: type[Model]) -> Model:
        """The one of this kind, which the saved model must have."""
        if kind.name not in self._loaded:
            self._loaded[kind.name] = self._load(kind)
        return cast(Model, self._loaded[kind.name])

    def _load(self, kind: type[ImageModel]) -> ImageModel:
        if SavedModel.load(self._folder).sha256 != self._sha256:
            raise InputError(f"{self._folder}: the model changed since it was loaded. Start again")
        setup = MapSetup(self._model.class_weights, self._model.preprocessing.block_cells)
        try:
            return kind.load(self._folder / kind.name, setup)
        except (ValueError, OSError) as error:  # Keras's and HDF5's
            how = f"the weights in {kind.name} do not fit: {str(error).splitlines()[0]}"
            raise damaged(self._folder, how) from error
