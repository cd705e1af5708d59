"""A study and `predict` score the same cases."""

import shutil

import numpy as np
import pandas as pd
import pytest

from lungtmb.models.ws_s1.model import WsS1
from lungtmb.pipeline.files import file_md5, read_json
from lungtmb.pipeline.frames import read_frame, write_frame
from lungtmb.pipeline.stage import Stage
from lungtmb.prediction import Predictor
from lungtmb.scoring import area_limits, why_too_small
from lungtmb.slides import Slide
from lungtmb.slides.tissue.survey import BROWN, DARK_FIELD, NO_TISSUE
from lungtmb.study.profiles import set_params
from lungtmb.synthetic.scanner import MARK
from lungtmb.tmb.settings import ChosenFeatureSettings, FeatureSettings
from tests.studies import NO_SEARCHES, copy_of

CLINICAL = ["age", "sex", "stage", "smoking"]
SCORING = ("features", "stage_two", "evaluate_cohort", "evaluate_tmb", "model")
REASONS = {
    "sound": None,
    "faded": None,
    "brown": BROWN,
    "dark": DARK_FIELD,
    "speck": "too little tissue",
    "with glass": f"on one of its slides, {NO_TISSUE}",
    "with brown": f"on one of its slides, {BROWN}",
}


def altered(pixels, how):
    match how.removeprefix("with "):
        case "faded":
            return ((238, 231, 205) * (pixels / 245) ** 0.6).clip(0, 255).astype(np.uint8)
        case "brown":
            stripes = (np.arange(pixels.shape[1]) % 32 < 8)[None, :, None]
            return np.where(stripes, np.uint8([150, 105, 70]), pixels)
        case "dark":
            return (pixels < 100) * np.uint8([255, 0, 0])
        case "speck":
            return pixels[160:280, 160:280]
        case "glass":
            return np.full_like(pixels, 243)
    return pixels


@pytest.fixture(scope="module")
def spoilt(smoke, tmp_path_factory, run_stages, write_svs):
    """The smoke study with one test case spoilt in each way, and those cases by way."""
    study = copy_of(smoke, tmp_path_factory.mktemp("spoilt"))
    cases, inputs = read_frame(study / "data/features/cases.csv"), study / "data/synthesize"
    slides = read_frame(study / "data/split/slides.csv")
    tested = cases.case_id[cases.tmb_test & cases.unscored.isna()]
    single = slides[slides.case_id.isin(tested)].drop_duplicates("case_id", keep=False)
    chosen = dict(zip(REASONS, single.to_dict("records"), strict=False))
    for how, row in chosen.items():
        slide, path = Slide(inputs / row["path"]), inputs / f"{how}.svs"
        # The generator's mark goes after the scale, so that a synthetic model scores the slide.
        write_svs(path, altered(slide.read(0, 0, slide.width, slide.height), how), f"1|{MARK}")
        new = row | {"slide_id": how, "path": path.name, "md5": file_md5(path), "mpp": 1}
        if not how.startswith("with"):
            slides = slides[slides.slide_id != row["slide_id"]]
        slides = pd.concat([slides, pd.DataFrame([new])])
    write_frame(study / "data/split/slides.csv", slides)
    run_stages(study, "tiles", "map_slides", "score_weak", *SCORING)
    return study, {how: row["case_id"] for how, row in chosen.items()}


def predicted(study, case_ids, output):
    cases = read_frame(study / "data/features/cases.csv").set_index("case_id")
    paths = read_frame(study / "data/split/slides.csv").groupby("case_id").path.agg(list)
    # Its stages ran without DVC, so inside the study it would pass for another branch's model.
    predictor = Predictor(shutil.copytree(study / "data/model", output / "model"))
    return {
        case: predictor.predict(
            [study / "data/synthesize" / path for path in paths[case]],
            output / case,
            **cases.loc[case, CLINICAL],
        )
        for case in case_ids
    }


def test_the_study_and_predict_score_the_same_cases(spoilt, tmp_path):
    study, case_of = spoilt
    unscored = read_frame(study / "data/features/cases.csv").set_index("case_id").unscored
    table = read_frame(study / "data/stage_two/predictions.csv").query("threshold == 'primary'")
    models = read_json(study / "data/stage_two/models.json")["primary"]["models"]
    results = predicted(study, case_of.values(), tmp_path)
    for how, reason in REASONS.items():
        case, result = case_of[how], results[case_of[how]]
        in_study = table.set_index("case_id").loc[case, list(models)].dropna().to_dict()
        scores = result.targets["primary"].models if result.targets else {}
        assert {n: each.probability for n, each in scores.items()} == pytest.approx(in_study), how
        assert (unscored.dropna().get(case), bool(scores)) == (reason, reason is None)
        if reason:
            assert reason.removeprefix("on one of its slides, ") in result.reason
    faded = results[case_of["faded"]]
    assert faded.slides[0].files and any("colour" in notice for notice in faded.notices)


def test_every_case_that_is_set_aside_is_counted(smoke, spoilt):
    before, after = (read_json(each / "metrics/cohort.json") for each in (smoke, spoilt[0]))
    added = {
        reason: n - before["unscored"].get(reason, 0) for reason, n in after["unscored"].items()
    }
    assert {r: n for r, n in added.items() if n} == dict.fromkeys(filter(None, REASONS.values()), 1)
    before, after = (read_json(each / "metrics/tmb.json")["primary"] for each in (smoke, spoilt[0]))
    assert after["clinical"]["test"]["cases"] == before["clinical"]["test"]["cases"] - 5


def test_ws_s1_learns_from_no_case_with_an_unusable_slide(spoilt, monkeypatch):
    study, case_of = spoilt
    monkeypatch.chdir(study)
    monkeypatch.setenv("DVC_ROOT", str(study))
    slides = read_frame(study / "data/split/slides.csv").assign(high=True, weak_fold=0)
    for how in ("faded", "brown", "with brown", "with glass"):
        rows, stage = slides[slides.case_id == case_of[how]], Stage("train_weak")
        kept = WsS1.labelled_cases(stage, rows, WsS1.settings(stage))
        assert len(kept) == (how == "faded")


@pytest.mark.parametrize("least_mm2", [0.001, 100])
def test_a_chosen_limit_holds_in_the_study_and_in_its_model(
    spoilt, run_stages, tmp_path, least_mm2
):
    study, speck = copy_of(spoilt[0], tmp_path), spoilt[1]["speck"]
    set_params(study, NO_SEARCHES | {"features.min_tissue_mm2": least_mm2})
    run_stages(study, *SCORING)
    limits = read_json(study / "data/model/model.json")["limits"]
    assert limits == read_json(study / "data/features/limits.json")
    assert limits["min_tissue_mm2"] == least_mm2
    unscored = read_frame(study / "data/features/cases.csv").set_index("case_id").unscored
    result = predicted(study, [speck], tmp_path)[speck]
    assert pd.isna(unscored[speck]) == (result.status == "scored") == (least_mm2 < 1)


def test_the_default_limits_follow_the_training_cases(smoke_copy, run_stages):
    table = smoke_copy / "data/tiles/tissue.csv"
    write_frame(table, read_frame(table).eval("mm2 = mm2 * 20"))
    run_stages(smoke_copy, "features", "model")
    usual = read_frame(smoke_copy / "data/features/cases.csv").query("ws_train").tissue_mm2.median()
    least = read_json(smoke_copy / "data/model/model.json")["limits"]["min_tissue_mm2"]
    assert least > 0.1 and least == pytest.approx(usual / 10, abs=0.006)


@pytest.mark.parametrize(
    ("usual_mm2", "chosen", "expected"),
    [
        (200, (None, None), (1, 0.25)),
        (4, (None, None), (0.4, 0.1)),
        (0.1, (None, None), (0.02, 0.01)),
        (200, (5, 2), (5, 2)),
        (200, (0.02, 0.01), (0.02, 0.01)),
        (200, (0, 0), (0, 0)),
        (200, (0.2, None), (0.2, 0.05)),
        (200, (0.004, None), (0.004, 0.004)),
        (200, (8, None), (8, 0.25)),
        (200, (None, 0.05), (1, 0.05)),
    ],
)
def test_a_chosen_limit_wins_and_an_open_one_suits_the_cases(usual_mm2, chosen, expected):
    settings = ChosenFeatureSettings(min_tissue_mm2=chosen[0], min_tumor_mm2=chosen[1])
    limits = area_limits([0.01, usual_mm2, 1000], settings)
    assert (limits.min_tissue_mm2, limits.min_tumor_mm2) == expected


@pytest.mark.parametrize("name", ["smoke", "demo", "paper", "improved"])
def test_no_profile_scores_a_speck_among_resections(profile, name):
    limits = area_limits([150, 200, 300], profile(name).features)
    assert why_too_small(0.5, 0.5, limits) == "too little tissue"
    assert why_too_small(5, 0.1, limits) == "too little tumour"
    assert why_too_small(2, 0.5, limits) is None


def test_an_area_at_the_limit_is_enough_however_it_was_added_up():
    limits = FeatureSettings(min_tissue_mm2=0.8, min_tumor_mm2=0)
    assert why_too_small(0.7 + 0.1, None, limits) is None
    assert why_too_small(0.8, 0, limits) == "too little tumour"
