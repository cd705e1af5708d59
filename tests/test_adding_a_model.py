"""The manual's image model, added to a study as one file, from training to a prediction."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from benchmarks.bags import write_bag
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.slides.color import LAB_COLUMNS
from lungtmb.study.profiles import set_params
from tests.studies import NO_SEARCHES, commit, copy_of, stages_of

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[1] / "docs/adding-a-model.md").read_text(encoding="utf-8")
TOY, SETTINGS = re.findall(r"```python\n(.*?)```", PAGE, re.S)
CLINICAL = ["age", "sex", "stage", "smoking"]
SCORING = ["added_models", "cross_validate", "features", "stage_two", "evaluate_tmb"]


def edited(text, *pairs):
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    return text


def add(study, text, name="color"):
    (study / f"lungtmb/models/{name}.py").write_text(text, encoding="utf-8")


def stored(study):
    return {path for path in study.glob("local/work/*/*") if path.is_dir()} - {
        *study.glob("local/work/uses/*")
    }


@pytest.fixture(scope="module")
def study(smoke, tmp_path_factory, run):
    folder = copy_of(smoke, tmp_path_factory.mktemp("added"))
    add(folder, TOY)
    run(folder, "dvc", "repro")
    commit(folder)
    return folder


@pytest.fixture
def copy(study, tmp_path):
    return copy_of(study, tmp_path)


def expected_logits(study, inverse_penalty=1.0):
    """From scikit-learn and the colours that `tiles` measured: out of fold, or held out."""
    cases = read_frame(study / "data/features/cases.csv").set_index("case_id")
    colors = read_frame(study / "data/tiles/tissue.csv").groupby("case_id")[LAB_COLUMNS].mean()
    training = read_frame(study / "data/split/ws_train.csv").groupby("case_id").first()
    logits = []
    for fold, scored in cases[cases.unscored.isna()].fillna({"weak_fold": -1}).groupby("weak_fold"):
        seen = training[training.weak_fold != fold]
        model = LogisticRegression(C=inverse_penalty, class_weight="balanced", max_iter=1000)
        model.fit(colors.loc[seen.index], seen.high)
        logits.append(pd.Series(model.decision_function(colors.loc[scored.index]), scored.index))
    expected = pd.concat(logits)
    return cases.color[expected.index].tolist(), pytest.approx(expected.tolist(), abs=0.02)


def test_one_file_adds_it_to_the_metrics_and_the_report_and_moves_no_other_model(smoke, study):
    for name in ("dvc.yaml", "params.yaml"):
        assert (study / name).read_text() == (smoke / name).read_text()
    found, expected = expected_logits(study)
    assert found == expected
    before, after = (read_json(each / "metrics/tmb.json")["primary"] for each in (smoke, study))
    assert after.keys() - before.keys() == {"color", "color_tmb"}
    assert after["color"]["test"]["auc"]["value"] is not None
    for model in ("clinical", "lungcnn_tmb", "ws_tmb", "hybrid"):
        for subset in ("development", "test"):  # Holm's correction counts the new models too
            holm = dict.fromkeys(["p_holm", "holm_interval"])
            assert after[model][subset] | holm == before[model][subset] | holm
    page = (study / "data/report/report.html").read_text()
    assert ">Tissue colour<" in page
    assert "Tissue colour with clinical" in page
    assert "Tissue colour" in (study / "data/model/MODEL_CARD.md").read_text()


def predicted(run, study, case, files, output):
    values = read_frame(study / "data/features/cases.csv").set_index("case_id").loc[case]
    options = [word for name in CLINICAL for word in (f"--{name}", str(values[name]))]
    run(study, "lungtmb", "predict", "--model", "data/model", *files, *options, "-o", output)
    return read_json(output / "prediction.json")["targets"]["primary"]["models"]


def held_out_case(study):
    rows = read_frame(study / "data/stage_two/predictions.csv")
    return rows.query("tmb_test and threshold == 'primary'").dropna().iloc[0]


def test_predict_gives_the_studys_probabilities(study, run, tmp_path):
    case, slides = held_out_case(study), read_frame(study / "data/split/slides.csv")
    files = [f"data/synthesize/{path}" for path in slides.path[slides.case_id == case.case_id]]
    models = predicted(run, study, case.case_id, files, tmp_path / "out")
    for name in ("color", "color_tmb"):
        assert models[name]["probability"] == pytest.approx(case[name])
    assert "Tissue colour" in (tmp_path / "out/prediction.html").read_text()


def test_an_edit_to_its_training_retrains_it_alone_and_shows_in_the_comparison(copy, run):
    before = stored(copy)
    add(copy, edited(TOY, ("the usual colour", "the median colour")))
    run(copy, "python", "-m", "stages.added_models")
    assert stored(copy) == before

    add(copy, edited(TOY, ("max_iter=1000", "max_iter=1000, C=0.001")))
    run(copy, "dvc", "repro", "evaluate_tmb")
    folds = read_json(copy / "data/added_models/color/architecture.json")["members"]
    assert [path.parent.name for path in stored(copy) - before] == ["color"] * folds
    found, expected = expected_logits(copy, 0.001)
    assert found == expected

    comparison = json.loads(run(copy, "lungtmb", "compare", "HEAD", "--format", "json"))
    assert comparison["retrained"] == ["Tissue colour"]
    verdicts = {row["name"]: row["verdict"] for row in comparison["rows"]}
    assert verdicts["color_tmb"] != verdicts["hybrid"] == "identical"


def test_its_settings_reach_training_and_it_is_trained_again_in_nested_folds(
    copy, run, run_own_stages
):
    changes = [
        ("max_iter=1000", "max_iter=1000, C=settings.inverse_penalty"),
        ("class Color(", f"{SETTINGS}\n\nclass Color("),
        ("    train_member,", "    settings_type = ColorSettings\n    train_member,"),
    ]
    add(copy, edited(TOY, *changes))
    set_params(copy, NO_SEARCHES | {"stage_two.nested": {"repeats": 1, "folds": 3}})
    params = (copy / "params.yaml").read_text()
    (shown,) = re.findall(r"```yaml\n(.*?)```", PAGE, re.S)
    params = edited(params, ("added_models: {}\n", shown))

    (copy / "params.yaml").write_text(edited(params, ("{inverse_penalty: 0.1", "{penalty: 0.1")))
    assert "added_models.color.penalty" in run(copy, "python", "-m", "stages.check", fails=True)

    (copy / "params.yaml").write_text(params)
    run_own_stages(copy, "check", *SCORING)
    found, expected = expected_logits(copy, 0.1)
    assert found == expected
    nested = read_json(copy / "metrics/tmb.json")["nested"]["primary"]["models"]
    assert nested["color"]["cases"] == nested["clinical"]["cases"]
    dealt = read_frame(copy / "data/cross_validate/folds.csv").set_index("case_id")
    colors = read_frame(copy / "data/tiles/tissue.csv").groupby("case_id")[LAB_COLUMNS].mean()
    high = read_frame(copy / "data/split/ws_train.csv").groupby("case_id").high.first()
    seen, unseen = dealt.index[dealt.fold != 0], dealt.index[dealt.fold == 0]
    model = LogisticRegression(C=0.1, class_weight="balanced", max_iter=1000)
    logits = model.fit(colors.loc[seen], high[seen]).decision_function(colors.loc[unseen])
    assert dealt.color_fold_0[unseen].tolist() == pytest.approx(logits, abs=0.02)


ON_EMBEDDINGS = edited(
    TOY,
    ("tissue_color(slide.overview(), slide.tissue())", "slide.mean()"),
    ('"color", "Tissue colour"', '"vectors", "Mean vector"\n    reads = "embeddings"'),
)


def test_models_that_cannot_be_trained_give_their_reasons_and_stop_no_other(copy, run_own_stages):
    picky = "\n    @classmethod\n    def can_learn_from(cls, slides, settings):\n        return 0\n"
    add(copy, edited(TOY, ('"color", "Tissue colour"', '"picky", "Picky"')) + picky, "picky")
    add(copy, ON_EMBEDDINGS, "vectors")
    metrics = read_json(copy / "metrics/tmb.json")
    said = run_own_stages(copy, "check", *SCORING, "model", "report")
    assert "Picky was not run: too few cases" in said
    assert "Mean vector was not run: the study has no tile embeddings" in said
    assert read_json(copy / "metrics/tmb.json") == metrics
    assert read_json(copy / "data/model/model.json")["networks"] == ["histology", "ws_s1", "color"]


def test_a_model_may_read_embeddings(new_study, run, run_own_stages, tmp_path):
    changes = NO_SEARCHES | {
        "inputs.source": "generated",
        "inputs.slides": None,
        "inputs.annotations": None,
        "inputs.embeddings": "h5",
        "split.held_out_sites": [],
        "stage_two.models": {"clinical": ["clinical"]},
        "stage_two.nested.repeats": 0,
        "train_weak.embeddings.replicas": 1,
        "train_weak.embeddings.bag_tiles": 4,
        "train_weak.embeddings.fit.rounds": 1,
        "train_weak.embeddings.fit.steps_per_round": 2,
    }
    study, rng = new_study(tmp_path, changes), np.random.default_rng(0)
    (inputs := study / "local/inputs").joinpath("h5").mkdir()
    names, high = [f"c{number}" for number in range(60)], np.arange(60) % 2
    for seed, name in enumerate(names):
        write_bag(inputs / f"h5/{name}.h5", high[seed], seed, 9, 9, 32)
    values = {"age": rng.integers(40, 85, 60), "sex": "F", "stage": 1, "smoking": "never"}
    cases = pd.DataFrame({"case_id": names, "mutation_count": 100 + 400 * high, **values})
    cases.to_csv(inputs / "clinical.csv", index=False)
    slides = cases[["case_id"]].assign(slide=cases.case_id + ".svs")
    slides.to_csv(inputs / "slide_list.csv", index=False)
    add(study, ON_EMBEDDINGS, "vectors")

    run_own_stages(study, *stages_of(study))

    assert read_json(study / "metrics/tmb.json")["primary"]["vectors"]["test"]["auc"]["value"] > 0.9
    case = held_out_case(study)
    files = [inputs / f"h5/{case.case_id}.h5"]
    models = predicted(run, study, case.case_id, files, tmp_path / "out")
    assert models["vectors_tmb"]["probability"] == pytest.approx(case.vectors_tmb)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"color"', '"ws_s1"', "each define an image model named ws_s1"),
        ('"color"', '"tissue_mm2"', "needs another name"),
        ('"color"', '"ws"', "stage_two.models.ws_tmb is a regression that does not use it"),
        ("def logits", "def score", "lacks logits"),
    ],
)
def test_a_clashing_name_or_a_missing_part_stops_the_study_at_once(
    new_study, run, tmp_path, old, new, message
):
    add(study := new_study(tmp_path), edited(TOY, (old, new)))
    said = run(study, "python", "-m", "stages.check", fails=True)
    assert message in said
    assert "Traceback" not in said


def test_a_score_that_is_no_number_is_an_error_and_not_a_dropped_case(copy, run):
    add(copy, edited(TOY, ("[*color(slides), 1]", "[*color(slides), np.nan]")))
    assert "one finite number" in run(copy, "python", "-m", "stages.added_models", fails=True)
