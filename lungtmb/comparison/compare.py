"""The paired comparison of two revisions of a study."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from threadpoolctl import threadpool_limits

from lungtmb.comparison.histology import compare_histology
from lungtmb.comparison.regressions import compare_models
from lungtmb.comparison.result import Comparison, Note, Side, judge
from lungtmb.comparison.revision import Revision, UnavailableError
from lungtmb.comparison.staleness import WORKSPACE, changes, open_repository
from lungtmb.errors import InputError
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.interface import KERAS_SUFFIX, ImageModel
from lungtmb.models.registry import image_models
from lungtmb.pipeline.locations import SYNTHETIC


def compare_revisions(study: Path, a: str, b: str = WORKSPACE, test: bool = False) -> Comparison:
    """Whether revision `b` of a study is better than `a`, model by model and class by class.

    Held-out cases are judged only if `test` is set. Raises `InputError` if a revision is unknown or
    has no saved results.
    """
    with _opened(study, "A", a) as before, _opened(study, "B", b) as after:
        models = image_models([*before.encoders, *after.encoders]).values()
        retrained = [model for model in models if _was_retrained(model, before, after)]
        with threadpool_limits(1):  # the products are too small to share among threads
            found = compare_models(before, after, retrained, test)
            found += compare_histology(before, after, LungCnnHisto in retrained, test)
        rows, confidence = judge(found.measured)
        return Comparison(
            _side(before),
            _side(after),
            test,
            [
                *_stale_warnings(before),
                *_stale_warnings(after),
                *_lender_warnings(before, after),
                *found.warnings,
            ],
            changes(before.parameters, after.parameters),
            [model.title for model in retrained],
            rows,
            confidence,
            found.notes,
        )


@contextmanager
def _opened(study: Path, side: str, name: str) -> Iterator[Revision]:
    with open_repository(study, name) as repo:
        revision = Revision(side, name, repo)
        if not revision.output_hash("stage_two"):
            raise InputError(f"{name!r} has no saved results. {_remedy(revision)}")
        yield revision


def _was_retrained(model: type[ImageModel], a: Revision, b: Revision) -> bool:
    """Whether its members differ. A setting for inference alone adds no training noise."""
    if model is LungCnnHisto and not (a.trains_histology or b.trains_histology):
        return False
    stage, _, subfolder = model.trained_in.partition("/")
    if len({a.output_hash(stage), b.output_hash(stage)} - {None}) < 2:
        return False
    member = rf"{subfolder}/?(\d+{re.escape(model.member_suffix)}|\w+{KERAS_SUFFIX})"
    try:
        before, after = (
            {file: md5 for file, md5 in side.files(stage).items() if re.fullmatch(member, file)}
            for side in (a, b)
        )
    except UnavailableError:
        return True  # the cautious answer
    return before != after


def _side(revision: Revision) -> Side:
    synthetic = revision.parameters.get("inputs.source") == SYNTHETIC
    return Side(revision.name, revision.commit, synthetic, bool(revision.stale))


def _stale_warnings(revision: Revision) -> Iterator[Note]:
    """Otherwise "identical" could be read off a run that was never made."""
    stale = f"The results of {revision.side} are stale. {_remedy(revision)}"
    if keys := [*dict.fromkeys(key for each in revision.stale for key in each.parameters)]:
        yield Note(f"{stale} They were made before these parameters changed:", keys)
    if stages := [each.stage for each in revision.stale if each.other_causes]:
        yield Note(f"{stale} The code or inputs of these stages changed after they ran:", stages)


def _lender_warnings(a: Revision, b: Revision) -> Iterator[Note]:
    if a.borrowed_sha256 != b.borrowed_sha256:
        yield Note(
            "The sides do not borrow the same LungCNN-Histo. One that was trained on these "
            "patients would have an unfair lead, and a saved model cannot tell whether it was."
        )


def _remedy(revision: Revision) -> str:
    if revision.commit is None:
        return "Run `dvc repro`."
    return "Run `dvc repro` on that branch if you have not, and commit `dvc.lock`."
