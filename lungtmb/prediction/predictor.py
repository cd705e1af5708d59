"""Predicts one case with a saved model, and writes its files."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from dataclasses import asdict
from pathlib import Path
from threading import Timer

from pydantic_core import to_json

from lungtmb.errors import InputError
from lungtmb.export.page import write_page
from lungtmb.export.qupath import write_ome_tiff, write_regions
from lungtmb.learning.startup import start_tensorflow
from lungtmb.models.interface import CaseImages, TileScores
from lungtmb.pipeline.files import file_md5, read_json, write_json
from lungtmb.pipeline.sources import CODE_ROOT, LIBRARY_DIGEST
from lungtmb.prediction.assessment import assess
from lungtmb.prediction.case import (
    Case,
    OpenedSlide,
    open_slides,
    parse_values,
    single_case,
)
from lungtmb.prediction.embedded import (
    EmbeddedSlide,
    embed_slides,
    embedded_layers,
    examine_embeddings,
)
from lungtmb.prediction.embedding_files import (
    GivenEmbeddings,
    OpenedEmbeddings,
    named_paths,
    open_embedding_files,
    slides_to_encode,
)
from lungtmb.prediction.explanation import explanation
from lungtmb.prediction.gallery import galleries
from lungtmb.prediction.images import ExaminedSlide, examine_slide, map_files, needs_quick_route
from lungtmb.prediction.output_folder import is_published, publish, scratch_folder
from lungtmb.prediction.refusals import unfit_inputs
from lungtmb.prediction.result import Prediction, sheet_row, write_sheet
from lungtmb.prediction.saved import Networks, SavedModel, refuse_if_left_over
from lungtmb.tables.settings import AS_WRITTEN, Reading

JSON_FILE, CSV_FILE, PAGE_FILE = "prediction.json", "prediction.csv", "prediction.html"
MAY_BE_QUICK = "-or-quick"  # ends the key of a result for which either route would do
SLOW_OPENING_S = 0.5
TEMPLATES = "lungtmb/*/templates/[!.]*.*"

Given = str | float | None


class Predictor:
    """A saved model, loaded once for any number of cases. Use it from one thread at a time.

    Raises `InputError` if the model's folder is incomplete, damaged or of a newer format, or if it
    lies in a study whose `dvc.lock` does not record it. `weights` are files of its encoders'
    weights, for those that cannot be fetched. With `full`, no case takes the quick route.
    """

    def __init__(
        self, model: str | Path, weights: Iterable[str | Path] = (), *, full: bool = False
    ) -> None:
        self.model = SavedModel.load(Path(model))
        refuse_if_left_over(self.model.folder)
        self.networks = Networks(self.model, map(Path, weights))
        self._full = full

    def in_full(self) -> "Predictor":
        """The same predictor, with which no case takes the quick route."""
        other = copy(self)
        other._full = True
        return other

    def predict(
        self,
        slides: str | Path | Iterable[str | Path],
        output: str | Path,
        *,
        age: Given = None,
        sex: Given = None,
        stage: Given = None,
        smoking: Given = None,
        features: Mapping[str, Given] | None = None,
        mpp: float | None = None,
        case_id: str | int | None = None,
        reading: Reading = AS_WRITTEN,
        embeddings: GivenEmbeddings = None,
    ) -> Prediction:
        """Maps and scores one case, writes its files into `output`, and returns its JSON's content.

        A case that may not be scored gets a `reason`. Input that cannot be read raises
        `InputError`. Values are spelt as in a table, and None means unknown. Files of tile
        embeddings go among `slides`, or with their encoder's name in `embeddings`. `reading` gives
        further spellings their meanings.
        """
        self.model.refuse_as_output(Path(output))
        paths = [Path(slides)] if isinstance(slides, str | Path) else list(map(Path, slides))
        clinical = {"age": age, "sex": sex, "stage": stage, "smoking": smoking}
        model, given = self.model.description, {**clinical, **(features or {})}
        values = parse_values(given, model.declared_features, reading, model.declared_categories)
        case = single_case(paths, mpp, case_id, values, named_paths(embeddings))
        with _starting_tensorflow() if model.reads_pixels else nullcontext():
            opened = open_slides(case, {}), open_embedding_files(case, model, {})
        return self.predict_opened(case, *opened, Path(output))

    def result_key(
        self,
        case: Case,
        slides: Sequence[OpenedSlide],
        files: Sequence[OpenedEmbeddings],
        output: Path,
    ) -> str:
        """A digest of all that the case's result in `output` depends on."""
        content = [asdict(slide) | {"file": (slide.file.md5, slide.file.mpp)} for slide in slides]
        content += [asdict(file) | {"path": None} for file in files]
        inputs = (case.case_id, sorted(case.values.items()), case.notices, case.refusal, content)
        code = LIBRARY_DIGEST, [file_md5(file) for file in sorted(CODE_ROOT.glob(TEMPLATES))]
        key = hashlib.sha256(to_json((inputs, self.model.sha256, code))).hexdigest()
        may_be_quick = self.model.description.quick_route and not self._full
        # A result from the full route is kept, as it may have taken hours.
        is_settled = not may_be_quick or is_published(output, JSON_FILE, key)
        return key if is_settled else key + MAY_BE_QUICK

    def predict_opened(
        self,
        case: Case,
        slides: Sequence[OpenedSlide],
        files: Sequence[OpenedEmbeddings],
        output: Path,
    ) -> Prediction:
        """As `predict`, for a case whose files are already opened and checked.

        It computes nothing if `output` has the result of these very inputs.
        """
        names = [JSON_FILE, CSV_FILE, PAGE_FILE, *(n for slide in slides for n in map_files(slide))]
        embedded = [*files, *slides_to_encode(slides, self.model.description)]
        names += [name for each in embedded for name in each.map_files]

        def write(staged: Path) -> None:
            md5s = {slide.file.md5 for slide in slides} | {file.md5 for file in files}
            _refuse_another_case(output, case, md5s)
            self._write(case, slides, files, staged, scratch_folder(output))

        publish(output, names, self.result_key(case, slides, files, output), write)
        return Prediction.model_validate_json((output / JSON_FILE).read_bytes())

    def _write(
        self,
        case: Case,
        slides: Sequence[OpenedSlide],
        files: Sequence[OpenedEmbeddings],
        folder: Path,
        store: Path,
    ) -> None:
        """Writes the case's files into `folder`. The patient's tiles go only into `store`."""
        model, networks = self.model.description, self.networks
        if not self._full and needs_quick_route(slides, model, store):
            networks = networks.quick
        embedded = examine_embeddings(files, networks, store)
        examined = [examine_slide(slide, model, networks, store) for slide in slides]
        if not any(unfit_inputs(case, examined, embedded, model)):  # encoding is the costly part
            embedded += embed_slides(slides, model, networks, store)
        result = assess(case, examined, embedded, self.model, networks)
        layers: list[list[TileScores]] = [[] for _ in examined]
        if result.targets:  # a tile's score is a TMB score too, so a refused case has none
            layers = self._layers(examined, embedded, networks)
            for each in embedded:
                each.write_maps(folder)
        views = []
        for slide, scores in zip(examined, layers, strict=True):
            views.append(view := slide.view(model, scores, result.marking))
            if slide.map:
                regions_file, picture_file = slide.facts.files
                write_regions(folder / regions_file, view)
                write_ome_tiff(folder / picture_file, view)
        maps = [slide.map for slide in examined]
        pictures = galleries(result, [slide.file for slide in slides], maps, layers)
        words = explanation(result, model.tumor_classes)
        write_page(folder / PAGE_FILE, case.case_id, views, words, pictures)
        write_sheet(folder / CSV_FILE, [sheet_row(result, model)])
        write_json(folder / JSON_FILE, result.to_json())

    def _layers(
        self, slides: Sequence[ExaminedSlide], embedded: Sequence[EmbeddedSlide], networks: Networks
    ) -> list[list[TileScores]]:
        """For each slide, the scores and the attention that the page draws over it."""
        tiled = [slide.tiled for slide in slides]
        by_model = [each.layers(tiled) for each in networks.able_to_read(CaseImages(tiled))]
        by_model.append(embedded_layers([slide.opened for slide in slides], embedded))
        return [[layer for own in by_model for layer in own[index]] for index in range(len(slides))]


@contextmanager
def _starting_tensorflow() -> Iterator[None]:
    """A context that, if it lasts as a large slide's checksum does, has TensorFlow start meanwhile.

    The checksum stays in the caller's thread, where Ctrl-C can stop it.
    """
    (timer := Timer(SLOW_OPENING_S, start_tensorflow)).start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()  # until then, messages to stderr are lost


def _refuse_another_case(output: Path, case: Case, md5s: set[str]) -> None:
    """A case is known by its name or, if that is only a file's, by the content of any file."""
    if not (output / JSON_FILE).exists():
        return
    earlier = read_json(output / JSON_FILE)
    shared = md5s & {each["md5"] for each in earlier["slides"] + earlier["embeddings"]}
    if not (shared if case.named_after_file else earlier["case_id"] == case.case_id):
        raise InputError(
            f"{output}: holds the result of another case, {earlier['case_id']!r}. Give each case "
            "its own output folder, or list them in a table after `--cases`. If this is the same "
            "case, give that name after `--case-id`"
        )
