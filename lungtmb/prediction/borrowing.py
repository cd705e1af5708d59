"""Checks a colleague's saved model for a study that borrows its LungCNN-Histo."""

from lungtmb.errors import InputError
from lungtmb.models.histology.borrowed import BORROWED_FILE, Borrowed, class_faults, shape_faults
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.histology.settings import CLASS_WEIGHTS_FILE, BorrowSettings, HistologyNetwork
from lungtmb.pipeline.files import write_json
from lungtmb.pipeline.locations import SYNTHETIC, local_folder
from lungtmb.pipeline.stage import Stage
from lungtmb.prediction.saved import Networks, SavedModel, copy_image_model, refuse_if_left_over
from lungtmb.slides.formats import why_not_found
from lungtmb.slides.settings import ClassSettings


def borrow_pattern_model(stage: Stage, name: str) -> None:
    """Copies the network and class weights of the saved model `name` into the stage's folder."""
    settings = stage.settings("borrow", BorrowSettings)
    if not (folder := local_folder() / "inputs" / name).is_dir():
        remedy = "Link the saved model's folder there, or correct borrow.model in params.yaml."
        raise InputError(why_not_found(folder, "a folder"), remedy)
    lender = SavedModel.load(folder)
    refuse_if_left_over(folder)
    if not lender.description.draws_maps:
        raise InputError(f"{folder} has no LungCNN-Histo, so it has no pattern model to lend.")
    if lender.description.synthetic and stage.source != SYNTHETIC:
        raise InputError(
            f"{folder} was trained on synthetic data, so its maps would say nothing of real "
            "tissue. Only a synthetic study can borrow it."
        )
    if faults := _faults(stage, lender, settings):
        raise InputError(f"{folder} cannot be borrowed until params.yaml is changed.", *faults)
    Networks(lender).of(LungCnnHisto)  # refuses weights that do not load

    copy_image_model(LungCnnHisto, folder / LungCnnHisto.name, stage.folder)
    write_json(stage.folder / CLASS_WEIGHTS_FILE, lender.description.class_weights)
    record = Borrowed(sha256=lender.sha256, trained_further=settings.train_further)
    write_json(stage.folder / BORROWED_FILE, record.model_dump())


def _faults(stage: Stage, lender: SavedModel, settings: BorrowSettings) -> list[str]:
    """Everything to change in `params.yaml`, so that one round of edits is enough."""
    theirs = lender.description
    built = LungCnnHisto.read_architecture(lender.folder / LungCnnHisto.name)
    if settings.train_further:  # the annotations then decide the classes
        own = stage.settings("train_histology.network", HistologyNetwork)
        faults = [*shape_faults(built.network, own)]
    else:
        classes = stage.settings("classes", ClassSettings)
        if faults := [*class_faults(built.classes, theirs.tumor_classes, classes)]:
            faults.append(
                f"Its own study has classes.names: [{', '.join(theirs.classes)}] and "
                f"classes.tumor: [{', '.join(theirs.tumor_classes)}]."
            )
    if settings.sha256 != lender.sha256:
        faults.append(
            f"Its checksum is not the one in borrow.sha256 ({settings.sha256 or 'null'}). If this "
            f'is the model that you want, put there: sha256: "{lender.sha256}"'
        )
    return faults
