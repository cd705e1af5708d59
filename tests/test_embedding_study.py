"""A study of a table and generated embeddings, without slide files, up to `predict`."""

import base64
import io
import re
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from matplotlib import colormaps
from PIL import Image

from benchmarks.bags import write_bag
from lungtmb.errors import InputError
from lungtmb.external import evaluate_table
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.prediction import Predictor, predict_table
from lungtmb.stats.estimate import StatisticsSettings
from tests.studies import NO_SEARCHES

pytestmark = pytest.mark.slow

TILES, TELLING = 36, 6
CHANGES = NO_SEARCHES | {
    "inputs.source": "generated",
    "inputs.slides": None,
    "inputs.annotations": None,
    "inputs.embeddings": "h5",
    "split.held_out_sites": [],
    "split.stage_two_folds": 3,
    "stage_two.models": {"clinical": ["clinical"], "both": ["embeddings", "clinical"]},
    "stage_two.nested.folds": 3,
    "statistics.draws": 50,
    "train_weak.embeddings.bag_tiles": 32,
    "train_weak.embeddings.fit.rounds": 6,
    "train_weak.embeddings.fit.learning_rate": 0.003,
}


@pytest.fixture(scope="module")
def study(tmp_path_factory, new_study, run_stages):
    folder = new_study(tmp_path_factory.mktemp("embedded"), CHANGES)
    (inputs := folder / "local/inputs").joinpath("h5").mkdir()
    rng, cases, slides = np.random.default_rng(0), [], []
    for number in range(100):
        high = bool(number % 2)
        values = rng.integers(40, 85), rng.choice(["F", "M"]), rng.integers(1, 5), "current"
        cases.append((f"c{number}", 500 if high else 100, *values))
        for part in range(1 + (number % 3 == 0)):
            slides.append((f"c{number}", f"s{number}.{part}.svs"))
            write_bag(inputs / f"h5/s{number}.{part}.h5", high, len(slides), TILES, TELLING, 32)
    headings = ["case_id", "mutation_count", "age", "sex", "stage", "smoking"]
    pd.DataFrame(cases, columns=headings).to_csv(inputs / "clinical.csv", index=False)
    pd.DataFrame(slides, columns=["case_id", "slide"]).to_csv(
        inputs / "slide_list.csv", index=False
    )
    run_stages(folder)
    return folder


@pytest.fixture(scope="module")
def predictor(study):
    return Predictor(study / "data/model")


@pytest.fixture
def files(study):
    return study / "local/inputs/h5"


def test_embeddings_are_one_more_row_with_maps(study):
    metrics = read_json(study / "metrics/tmb.json")["primary"]
    assert metrics["embeddings"]["test"]["auc"]["value"] > 0.85
    assert metrics["embeddings"]["test"]["cases"] == metrics["clinical"]["test"]["cases"]
    assert metrics["paired_tests"]["embeddings_vs_clinical"]["test"]["p"] < 0.05
    assert len(list((study / "data/train_attention/maps").iterdir())) == 134
    (page,) = (study / "data/report").glob("*.html")
    for text in ("Attention maps", "Loss of Embeddings", ">Embeddings<"):
        assert text in page.read_text()


def test_the_report_leads_with_the_embeddings_and_the_card_has_the_nested_result(study):
    page = (study / "data/report/report.html").read_text()
    assert page.index("In the primary test, both predicted") < page.index("In nested cross")
    nested = read_json(study / "metrics/tmb.json")["nested"]["primary"]["models"]["embeddings"]
    card = (study / "data/model/MODEL_CARD.md").read_text()
    assert f"- Embeddings: AUC {nested['auc']['value']:.2f}" in card
    assert "1 µm/px" not in card


def test_a_training_case_has_the_score_of_the_fold_that_never_saw_it(study):
    cases = read_frame(study / "data/features/cases.csv").set_index("case_id")
    logits = read_json(study / "data/train_attention/logits.json")
    training = cases[cases.ws_train]
    own = [logits[case][int(fold)] for case, fold in training.weak_fold.items()]
    assert training.embeddings.tolist() == pytest.approx(own)
    held_out = cases.embeddings[cases.held_out]
    assert held_out.tolist() == pytest.approx([logits[case][2] for case in held_out.index])
    listed = read_frame(study / "data/split/embeddings.csv")
    assert set(listed.case_id[listed.high.notna()]) == set(cases.index[~cases.held_out])


def test_predict_gives_the_pipelines_probabilities(study, predictor, files, tmp_path):
    expected = read_frame(study / "data/stage_two/predictions.csv")
    expected = expected[expected.tmb_test & (expected.threshold == "primary")].head(6)
    slides = read_frame(files.parent / "slide_list.csv").merge(expected.case_id)
    assert slides.case_id.duplicated().any()
    slides.to_csv(tmp_path / "cases.csv", index=False)
    tables = [files.parent / "clinical.csv"]
    results = predict_table(
        predictor, tmp_path / "cases.csv", tmp_path / "out", tables=tables, embeddings=files
    )
    for model in ("embeddings", "both"):
        found = {each.case_id: each.targets["primary"].models[model] for each in results}
        assert [found[case].probability for case in expected.case_id] == pytest.approx(
            expected[model].tolist(), rel=1e-6
        )
        assert all(len(set(each.fold_probabilities)) == 2 for each in found.values())
    stem, case = slides.slide[0].removesuffix(".svs"), slides.case_id[0]
    drawn = tmp_path / f"out/cases/{case}/{stem}.attention.png"
    assert drawn.read_bytes() == (study / f"data/train_attention/maps/{stem}.png").read_bytes()


def test_attention_lies_over_the_slide(predictor, files, write_svs, pink_noise, tmp_path):
    slide = write_svs(tmp_path / "s1.0.svs", pink_noise(768, 768).repeat(4, 0).repeat(4, 1), 0.125)
    result = predictor.predict([slide, files / "s1.0.h5"], tmp_path / "out")
    assert result.headline_model == "embeddings"
    tiles = pd.read_csv(tmp_path / "out/s1.0.attention.csv")
    assert tiles.attention[:TELLING].mean() > tiles.attention[TELLING:].mean()
    page = (tmp_path / "out/prediction.html").read_text()
    _, layer = re.findall(r"data:image/png;base64,([\w+/=]+)", page)
    cells = np.asarray(Image.open(io.BytesIO(base64.b64decode(layer))).convert("RGB"))
    shown = cells[np.int32(tiles.y_px * 0.125 / 8), np.int32(tiles.x_px * 0.125 / 8)]
    assert shown / 255 == pytest.approx(colormaps["viridis"](tiles.attention)[:, :3], abs=0.03)


def test_a_table_opens_the_slides_that_are_at_hand(predictor, files, write_svs, tmp_path):
    write_svs(tmp_path / "s1.0.svs", np.full((512, 512, 3), 243, np.uint8), 0.5)
    (tmp_path / "cases.csv").write_text("case_id,slide\nglass,s1.0.svs\naway,s2.0.svs\n")
    glass, away = predict_table(
        predictor, tmp_path / "cases.csv", tmp_path / "out", embeddings=files
    )
    assert glass.status == "no_score" and "no H&E tissue" in glass.reason
    assert away.status == "scored" and "Without the slides" in " ".join(away.notices)


def test_predict_refuses_the_wrong_files(predictor, files, write_svs, pink_noise, tmp_path):
    good, out = files / "s1.0.h5", tmp_path / "out"
    write_bag(tmp_path / "wide.h5", True, 0, TILES, TELLING, 48)
    with h5py.File(shutil.copy(good, tmp_path / "other.h5"), "a") as file:
        file["features"].attrs["encoder"] = "uni_v2"
    with h5py.File(shutil.copy(good, tmp_path / "nan.h5"), "a") as file:
        file["features"][3, 3] = np.nan
    for given, message in {
        (tmp_path / "wide.h5",): "has 48 numbers.* learnt from 32 numbers",
        (tmp_path / "other.h5",): "from 'uni_v2'.* from 'synthetic'",
        (tmp_path / "nan.h5",): "nan.h5: .*NaN",
        (tmp_path / "absent.h5",): "no such file",
        (good, shutil.copy(good, tmp_path / "copy.h5")): "the same embeddings",
        (good, write_svs(tmp_path / "b.svs", pink_noise(64, 64), 0.5)): "give b.h5 too",
    }.items():
        with pytest.raises(InputError, match=message):
            predictor.predict(given, out)
    assert not (out / "prediction.json").exists()

    frozen = shutil.copy(good, tmp_path / "TCGA-05-4244-01A-01-TS1.h5")
    assert "frozen section" in predictor.predict(frozen, out).reason
    assert not list(out.glob("*.attention.*"))

    rows = f"case_id,slide\na,{good}\nb,copy.h5\nc,absent.h5\nd,{files / 's2.0.h5'}\n"
    (tmp_path / "cases.csv").write_text(rows)
    results = predict_table(predictor, tmp_path / "cases.csv", tmp_path / "batch")
    assert [each.status for each in results] == ["failed", "failed", "failed", "scored"]


def test_evaluating_its_own_test_set_gives_the_studys_aucs(study, predictor, files, tmp_path):
    tested = read_frame(study / "data/split/cases.csv").query("tmb_test").case_id
    listed = read_frame(files.parent / "slide_list.csv")
    listed[listed.case_id.isin(tested)].to_csv(tmp_path / "cases.csv", index=False)
    given = {"tables": [files.parent / "clinical.csv"], "embeddings": files}
    statistics = StatisticsSettings(seed=0, draws=CHANGES["statistics.draws"])
    evaluate_table(predictor, tmp_path / "cases.csv", tmp_path, statistics=statistics, **given)
    found, own = read_json(tmp_path / "metrics.json"), read_json(study / "metrics/tmb.json")
    for model in ("embeddings", "both"):
        assert found["primary"][model]["auc"] == own["primary"][model]["test"]["auc"]
