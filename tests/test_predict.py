"""Predictions with the smoke study's model, against that study's own results."""

import csv
import json
import math
import shutil
import signal
import threading
from contextlib import chdir
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from PIL import Image
from scipy.special import expit
from skimage.data import immunohistochemistry

from lungtmb.cli.app import main
from lungtmb.errors import InputError
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.registry import image_models
from lungtmb.models.ws_s1.model import WsS1
from lungtmb.pipeline import checksums
from lungtmb.pipeline.files import file_md5, read_json, write_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.locations import WORK_VARIABLE
from lungtmb.pipeline.stage import Stage
from lungtmb.prediction import Predictor, predict_table
from lungtmb.prediction import case as slide_inputs
from lungtmb.prediction import predictor as predictor_module
from lungtmb.prediction.explanation import explanation
from lungtmb.slides import Slide, read_annotations
from lungtmb.study.profiles import set_params
from stages.model import model as model_stage

pytestmark = pytest.mark.slow

CLINICAL = ["age", "sex", "stage", "smoking"]
VALUES = {"age": 67, "sex": "F", "stage": "IIIA", "smoking": "ex-smoker"}


@pytest.fixture(scope="module", autouse=True)
def networks_built_once():
    """Every model here has copies of the same networks, which take seconds to build."""
    built = {}

    def remembering(load):
        def remembered(folder, *arguments):
            files = sorted((path.name, file_md5(path)) for path in folder.iterdir())
            if (key := repr((files, arguments))) not in built:
                built[key] = load(folder, *arguments)
            return built[key]

        return remembered

    with pytest.MonkeyPatch.context() as patch:
        for network in (LungCnnHisto, WsS1):
            patch.setattr(network, "load", remembering(network.load))
        yield


@pytest.fixture(scope="module")
def predictor(smoke):
    return Predictor(smoke / "data/model")


@pytest.fixture(scope="module")
def tested(smoke):
    """The features of TMB-Test, with each case's slide files."""
    cases = read_frame(smoke / "data/features/cases.csv").set_index("case_id")
    slides = read_frame(smoke / "data/split/slides.csv").groupby("case_id").path
    files = slides.agg(lambda paths: [smoke / "data/synthesize" / path for path in paths])
    return cases[cases.tmb_test & cases.unscored.isna()].assign(files=files)


@pytest.fixture
def slide(tested):
    return tested.files.iloc[0][0]


@pytest.fixture
def field(slide, tmp_path):
    """The same tissue without the generator's mark, as a real slide would be."""
    whole = Slide(slide)
    Image.fromarray(whole.read(0, 0, whole.width, whole.height)).save(tmp_path / "field.png")
    return tmp_path / "field.png"


@pytest.fixture
def glass(tmp_path):
    Image.new("RGB", (300, 300), (243, 243, 243)).save(tmp_path / "glass.png")
    return tmp_path / "glass.png"


@pytest.fixture(scope="module")
def saved_again(smoke, tmp_path_factory):
    """Runs the `model` stage as if the source were real, and some stages had not run."""

    def save(not_run=(), inputs=lambda names: True, limits=None, age="age"):
        study = tmp_path_factory.mktemp("study")
        for name in ("lungtmb", "stages", "metrics", "dvc.yaml"):
            (study / name).symlink_to(smoke / name)
        trained = [each.trained_in for each in image_models().values()]
        for name in ("split", "tiles", "encode", "calibrate", "features", "stage_two", *trained):
            shutil.copytree(smoke / "data" / name, study / "data" / name)
        shutil.copy(smoke / "params.yaml", study)
        set_params(study, {"inputs.source": "hospital"})
        used = study / "data/features/limits.json"
        write_json(used, read_json(used) | (limits or {}))
        for name in not_run:
            shutil.rmtree(study / "data" / name)
            write_json(study / "data" / name / "status.json", {"not_run": "no data"})
        if "stage_two" not in not_run:
            fitted = read_json(study / "data/stage_two/models.json")
            for each in fitted.values():
                models = each["models"].items()
                each["models"] = {n: m for n, m in models if inputs(m["regression"]["inputs"])}
            renamed = json.dumps(fitted).replace('"age"', f'"{age}"')
            (study / "data/stage_two/models.json").write_text(renamed)
        with chdir(study):
            Stage("model").run(model_stage)
        return study / "data/model"

    return save


@pytest.fixture(scope="module")
def real_predictor(saved_again):
    return Predictor(saved_again())


def visible(folder):
    return {path.name for path in folder.iterdir() if not path.name.startswith(".")}


def stamps(folder):
    return {path: path.stat().st_ino for path in folder.rglob("prediction.html")}


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_test_case_gets_the_pipelines_own_numbers(smoke, predictor, tested, tmp_path):
    predictions = read_frame(smoke / "data/stage_two/predictions.csv")
    predictions = predictions.set_index(["threshold", "case_id"])
    fitted = read_json(smoke / "data/stage_two/models.json")
    by_slides = tested.files.map(len).sort_values().index
    for case_id in (by_slides[0], by_slides[-1]):
        case = tested.loc[case_id]
        result = predictor.predict(case.files, tmp_path / case_id, **case[CLINICAL])
        for target, saved in fitted.items():
            assert set(result.targets[target].models) == set(saved["models"])
            for name, score in result.targets[target].models.items():
                expected = predictions.loc[(target, case_id), name]
                assert score.probability == pytest.approx(expected, abs=1e-6)
                is_high = expected >= saved["models"][name]["operating_point"]
                assert score.call == ("TMB-high" if is_high else "TMB-low")
        headline = predictions.loc[("primary", case_id), result.headline_model]
        assert result.tmb_high_probability == pytest.approx(headline, abs=1e-6)
        assert result.fractions == pytest.approx(
            {n: case[f"fraction_{n}"] for n in result.fractions}
        )
        assert result.predominant_pattern == max(result.percent_steps, key=result.fractions.get)


def test_the_files_agree_and_leave_no_tiles_or_paths(smoke, predictor, slide, tmp_path):
    result = predictor.predict(slide, out := tmp_path / "out", **VALUES)
    maps = [f"{slide.stem}.patterns.{suffix}" for suffix in ("geojson", "ome.tif")]
    assert visible(out) == {"prediction.json", "prediction.csv", "prediction.html", *maps}
    assert [path for path in tmp_path.rglob("*") if path.is_dir()] == [out]
    for path in out.iterdir():
        assert not any(str(place).encode() in path.read_bytes() for place in (smoke, tmp_path))

    saved, (row,) = read_json(out / "prediction.json"), rows_of(out / "prediction.csv")
    assert saved["values"] == {"age": 67, "sex": "female", "stage": 3, "smoking": "former"}
    assert saved["tmb_high_probability"] == float(row["tmb_high_probability"])
    assert saved["fractions"] == {name: float(row[f"fraction_{name}"]) for name in result.fractions}
    assert saved["marking"] == row["marking"] == "Synthetic data."
    shares = explanation(result, predictor.model.description.tumor_classes).fractions
    of_tumor = shares[f"Of {result.tumor_mm2:.2f} mm² of tumour"]
    assert len(shares) == 2 and sum(share for _, share, _ in of_tumor) == pytest.approx(1)
    pixel_mm2 = (result.slides[0].mpp / 1000) ** 2
    regions = read_annotations(out / maps[0])
    drawn = sum(r.geometry.area for r in regions if r.label == result.predominant_pattern)
    share = result.fractions[result.predominant_pattern]
    assert drawn * pixel_mm2 == pytest.approx(share * result.tumor_mm2, rel=0.01)


@pytest.mark.parametrize("shared_store", [False, True])
def test_tiles_stay_in_the_output_folder(predictor, slide, tmp_path, monkeypatch, shared_store):
    stored, write_page = set(), predictor_module.write_page

    def look_and_write(*arguments):
        stored.update(path.name for path in (tmp_path / "out").glob("**/.lungtmb-work/*"))
        write_page(*arguments)

    monkeypatch.setattr(predictor_module, "write_page", look_and_write)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    monkeypatch.setenv(WORK_VARIABLE, str(tmp_path / "store") if shared_store else "")
    (tmp_path / "cases.csv").write_text(f"case,slide\nA,{slide}\n")
    assert predict_table(predictor, "cases.csv", "out")[0].status == "scored"
    assert {"tiles", "maps", "tile_scores"} <= stored
    assert {path.name for path in tmp_path.iterdir()} == {"cases.csv", "out"}
    assert not list(tmp_path.rglob(".lungtmb-work"))


def test_the_explanation_adds_up(smoke, predictor, slide, tmp_path):
    result = predictor.predict(slide, tmp_path, **VALUES)
    scores, metrics = result.targets["primary"].models, read_json(smoke / "metrics/tmb.json")
    development = {name: metrics["primary"][name]["development"]["auc"]["value"] for name in scores}
    assert development[result.headline_model] == max(development.values())
    for score in scores.values():
        log_odds = score.baseline + sum(score.contributions.values())
        assert expit(log_odds) == pytest.approx(score.probability)
        assert score.fold_averaging == pytest.approx(0, abs=1e-9)  # the final network scores alone
    hybrid, clinical = scores["hybrid"], scores["clinical"]
    assert hybrid.probability not in hybrid.fold_probabilities
    assert len(set(hybrid.fold_probabilities)) == len(set(hybrid.replica_probabilities)) == 2
    assert not clinical.fold_probabilities and not clinical.replica_probabilities

    fitted = read_json(smoke / "data/stage_two/models.json")["primary"]["models"]["clinical"]
    ages = read_frame(smoke / "data/features/cases.csv").query("tmb_train").age
    standardised = (67 - ages.mean()) / ages.std(ddof=0)
    expected = standardised * fitted["regression"]["coefficients"]["age"]
    assert clinical.contributions["age"] == pytest.approx(expected)
    assert clinical.training_averages["age"] == pytest.approx(ages.mean())
    page = (tmp_path / "prediction.html").read_text()
    for words in ("moved the WS-S1 score most", "Typical (certainty", result.slides[0].files[0]):
        assert words in page


def test_a_missing_value_is_never_invented(predictor, slide, tmp_path):
    result = predictor.predict(slide, tmp_path, **VALUES | {"smoking": "unknown"})
    primary = result.targets["primary"]
    assert {"histology", "ws_s1"} <= set(primary.models) and "smoking" not in result.values
    assert not any("smoking" in score.contributions for score in primary.models.values())
    assert primary.missing_inputs["hybrid"] == ["smoking"]
    assert any("want of smoking" in notice for notice in result.notices)


def test_a_synthetic_model_maps_a_real_slide_but_gives_no_score(predictor, field, tmp_path):
    result = predictor.predict(field, out := tmp_path / "out", mpp=1, **VALUES)
    assert (result.tmb_high_probability, result.call, result.targets) == (None, None, {})
    assert "synthetic" in result.reason and result.fractions and not result.predominant_pattern
    for name in visible(out):
        assert b"trained on synthetic data" in (out / name).read_bytes()
    page = (out / "prediction.html").read_text()
    assert not any(words in page for words in ("WS-S1", "of tumour", "replicas", "(certainty"))
    assert "Next step: For a real case" in page and rows_of(out / "prediction.csv")[0]["next_step"]
    assert "synthetic" in predictor.predict([], tmp_path / "values", **VALUES).reason


def test_slides_that_cannot_be_scored_say_why(real_predictor, field, glass, tmp_path):
    def predict(*slides):
        return real_predictor.predict(slides, tmp_path / "out", mpp=1, case_id="A", **VALUES)

    assert predict(field).status == "scored"
    pixels = np.asarray(Image.open(field))
    stripes = (np.arange(pixels.shape[1]) % 32 < 8)[None, :, None]
    pictures = {
        "ihc.png": (immunohistochemistry(), "H&E"),
        "brown.png": (np.where(stripes, np.uint8([150, 105, 70]), pixels), "brown"),
        "dark.png": ((pixels < 100) * np.uint8([255, 0, 0]), "not a bright-field"),
        "crumb.png": (pixels[160:280, 160:280], "too little tissue"),
        "TCGA-05-4244-01A-01-TS1.png": (pixels, "frozen section"),
    }
    for name, (picture, cause) in pictures.items():
        Image.fromarray(picture).save(tmp_path / name)
        result = predict(tmp_path / name)
        assert cause in result.reason and result.next_step, name
        assert (result.tmb_high_probability, result.targets, result.fractions) == (None, {}, None)
        assert (result.tumor_mm2 is None) == (name != "crumb.png")
    both = predict(field, glass)
    assert both.tumor_mm2 is None and both.tissue_mm2
    assert "glass.png: no H&E tissue" in both.reason and not both.targets
    assert "give only those" in both.next_step


def test_too_little_tumor_gives_no_score(saved_again, field, tmp_path):
    model = saved_again(["train_weak"], limits={"min_tumor_mm2": 5})
    result = Predictor(model).predict(field, tmp_path / "out", mpp=1, **VALUES)
    assert "too little tumour" in result.reason and not result.targets
    assert "with 5 mm² of tumour" in result.reason
    assert 0 < result.tumor_mm2 < 5 and result.slides[0].files


def test_color_distance_is_measured_as_the_training_slides_were(
    smoke, predictor, slide, field, tmp_path
):
    colors = read_frame(smoke / "data/tiles/tissue.csv").set_index("slide_id")
    center = read_json(smoke / "data/model/model.json")["training_color"]["lab"]
    expected = math.dist(colors.loc[slide.stem, ["lab_l", "lab_a", "lab_b"]], center)
    assert predictor.predict(slide, tmp_path / "out").color_distance == round(expected, 2)

    darker = 244 * (np.asarray(Image.open(field)).clip(0, 244) / 244) ** 2
    Image.fromarray(darker.astype(np.uint8)).save(field)
    tinted = predictor.predict(field, tmp_path / "tinted", mpp=1)
    assert tinted.color_distance > max(expected, tinted.usual_color_distance)
    assert any("colour" in notice for notice in tinted.notices)


def test_a_study_of_tables_alone_scores_values(saved_again, tmp_path):
    networks = ["tiles", "train_histology", "calibrate", "train_weak"]
    predictor = Predictor(saved_again(networks, lambda inputs: inputs == CLINICAL))
    result = predictor.predict([], tmp_path / "one", **VALUES)
    assert (result.headline_model, result.fractions, result.marking) == ("clinical", None, None)
    lacking = predictor.predict([], tmp_path / "one", **VALUES | {"stage": ""})
    assert "only stage" in lacking.reason and lacking.next_step == "Run it again with stage."
    (tmp_path / "cases.csv").write_text("ID;Age;Sex;Stage;Smoking\n007;67,0;F;3a;former\n")
    (listed,) = predict_table(predictor, tmp_path / "cases.csv", tmp_path / "many")
    assert (listed.case_id, listed.tmb_high_probability) == ("007", result.tmb_high_probability)


def test_a_declared_feature_is_given_by_name_or_in_a_table(saved_again, tmp_path):
    networks = ["tiles", "train_histology", "calibrate", "train_weak"]
    plain, declared = (
        Predictor(saved_again(networks, lambda inputs: inputs == CLINICAL, age=name))
        for name in ("age", "scan.size")
    )
    expected = plain.predict([], tmp_path / "one", **VALUES | {"age": 41}).tmb_high_probability
    assert "only scan.size" in declared.predict([], tmp_path / "one", **VALUES).reason
    result = declared.predict([], tmp_path / "one", **VALUES, features={"scan.size": "41"})
    (tmp_path / "cases.csv").write_text("case,size,sex,stage,smoking\nA,41,F,3,former\n")
    (listed,) = predict_table(declared, tmp_path / "cases.csv", tmp_path / "many")
    assert result.tmb_high_probability == listed.tmb_high_probability == expected


def test_a_study_of_one_network_gives_what_it_can(saved_again, field, tmp_path):
    histology = Predictor(saved_again(["train_weak", "stage_two"]))
    result = histology.predict(field, tmp_path / "out", mpp=1, **VALUES)
    assert "no TMB model" in result.reason and sum(result.percent_steps.values()) == 100

    model = saved_again(["train_histology", "calibrate"], lambda inputs: inputs == ["ws_s1"])
    result = with_aucs(Predictor(model), 0.6).predict(field, tmp_path / "out", mpp=1)
    assert (result.headline_model, result.fractions) == ("ws_s1", None)
    assert visible(tmp_path / "out") == {"prediction.json", "prediction.csv", "prediction.html"}


def test_bad_input_is_one_error_and_changes_nothing(predictor, slide, field, tested, tmp_path):
    out, copy = tmp_path / "out", shutil.copy(slide, tmp_path / "copy.svs")
    one, other = (tmp_path / f"TCGA-05-{n}-01Z-00-DX1.svs" for n in (4244, 4249))
    for slides, values, message in [
        (slide, {"stage": "T2N0", "age": 300}, "(?s)age '300'.*stage 'T2N0'"),
        (slide, {"features": {"genes.TP53": 1}}, "no such value"),
        (field, {}, "states no scale"),
        (tmp_path / ("x" * 400), {}, "cannot be read"),
        ([slide, copy], {}, "the same slide"),
        ([one, other], {}, "2 patients"),
        (one, {"case_id": "tcga-99-0001"}, "is of case TCGA-05-4244, not TCGA-99-0001"),
        (tmp_path / "cases.csv", {}, "--cases"),
        ([], {}, "Give a case"),
    ]:
        with pytest.raises(InputError, match=message):
            predictor.predict(slides, out, **values)
    assert not out.exists()
    for predict in (predictor.predict, partial(predict_table, predictor)):
        with pytest.raises(InputError, match="model's folder gets shared"):
            predict(slide, predictor.model.folder / "out")


def test_a_folder_keeps_its_case_from_any_other(predictor, tested, tmp_path):
    first, namesake, further = (tmp_path / name for name in ("1/b.svs", "2/b.svs", "1/a.svs"))
    for copy, files in zip([first, namesake, further], tested.files, strict=False):
        copy.parent.mkdir(exist_ok=True)
        shutil.copy(files[0], copy)
    predictor.predict(first, out := tmp_path / "out")
    before = {name: (out / name).read_bytes() for name in visible(out)}
    for slides, case_id in [(namesake, None), (further, None), ([], None), (first, "other")]:
        with pytest.raises(InputError, match=r"another case, 'b'.*own output folder"):
            predictor.predict(slides, out, case_id=case_id, age=60)
    assert {name: (out / name).read_bytes() for name in visible(out)} == before

    assert len(predictor.predict([first, further], out, age=60).slides) == 2
    assert predictor.predict([], out, case_id="a", age=61).values == {"age": 61}


@pytest.mark.parametrize("case_id", [17, 0])
def test_a_case_may_have_a_number(predictor, case_id, tmp_path):
    assert predictor.predict([], tmp_path, case_id=case_id, age=60).case_id == str(case_id)


def cautions(result, words):
    assert result.tmb_high_probability is not None
    return [notice for notice in result.notices if words in notice]


def test_a_score_from_little_tumor_has_a_notice(predictor, real_predictor, slide, field, tmp_path):
    assert not cautions(predictor.predict(slide, tmp_path / "synthetic"), "of tumour")
    small = real_predictor.predict(field, tmp_path / "small", mpp=1)
    assert small.tumor_mm2 < 0.25 and cautions(small, f"{small.tumor_mm2:.3f} mm² of tumour")
    Image.fromarray(np.tile(Image.open(field), (2, 2, 1))).save(field)
    large = real_predictor.predict(field, tmp_path / "large", mpp=1)
    assert large.tumor_mm2 > 0.25 and not cautions(large, "of tumour")


def test_a_value_far_from_the_training_cases_has_a_notice(smoke, real_predictor, tmp_path):
    ages = read_frame(smoke / "data/features/cases.csv").query("tmb_train").age
    limit = ages.mean() - 4 * ages.std(ddof=0)

    def notices(age):
        result = real_predictor.predict([], tmp_path, **VALUES | {"age": age})
        return cautions(result, "standard deviations")

    assert not notices(math.ceil(limit)) and notices(math.floor(limit))
    (notice,) = notices(3)
    assert f"age lies {(ages.mean() - 3) / ages.std(ddof=0):.1f} standard deviations bel" in notice


def with_aucs(predictor, usual, **named):
    """As if these were the models' development AUCs."""
    predictor = Predictor(predictor.model.folder)
    models = predictor.model.description.targets["primary"].models
    for name, model in models.items():
        models[name] = replace(model, development_auc=named.get(name, usual))
    return predictor


@pytest.mark.parametrize(
    ("others", "clinical", "reason"),
    [
        (0.8, 0.5, "better than chance in development lacks an input. One would need only slides"),
        (0.5, 0.4, "None of the study's models did better than chance"),
        (0.5, None, "None of the study's models did better than chance"),
    ],
)
def test_no_better_than_chance_is_no_score(real_predictor, tmp_path, others, clinical, reason):
    weak = with_aucs(real_predictor, others, clinical=clinical).predict([], tmp_path, **VALUES)
    assert reason in weak.reason and weak.next_step
    assert (weak.tmb_high_probability, weak.call, weak.targets) == (None, None, {})
    better = with_aucs(real_predictor, others, clinical=0.51)
    assert better.predict([], tmp_path / "better", **VALUES).headline_model == "clinical"


def test_a_close_call_shows_its_side_in_the_table_too(real_predictor, tmp_path):
    result = real_predictor.predict([], tmp_path, **VALUES)
    score = result.targets["primary"].models["clinical"]
    score.probability, score.operating_point = 0.3881, 0.3912
    row = next(iter(explanation(result, []).tables.values()))[0]
    assert (row["Probability"], row["High from"]) == ("0.388", "0.391")


def test_a_resumed_batch_hashes_only_changed_slides(predictor, glass, tmp_path, monkeypatch):
    reads, real_md5 = [], checksums.file_md5
    for module in (checksums, slide_inputs):
        monkeypatch.setattr(module, "file_md5", lambda path: reads.append(path) or real_md5(path))
    (table := tmp_path / "cases.csv").write_text("case,slide\nA,glass.png\nB,absent.png\n")
    for _ in range(2):
        predict_table(predictor, table, tmp_path / "out", mpp=1)
        assert reads == [glass]
    Image.new("RGB", (200, 200), "white").save(glass)
    changed, _ = predict_table(predictor, table, tmp_path / "out", mpp=1)
    assert changed.slides[0].md5 == real_md5(glass)


def test_a_sample_that_is_no_primary_tumour_gets_no_score(smoke, slide, run, tmp_path):
    rows = [f"{case},{slide},60,2,I,never,{kind}\n" for case, kind in ["AT", "BN"]]
    (tmp_path / "cases.csv").write_text(
        "case,slide,age,sex,stage,smoking,Sample type\n" + "".join(rows)
    )
    meanings = ["sex:2=female", "sample_type:T=primary", "sample_type:N=normal"]
    options = ["--model", smoke / "data/model", "-o", "out", *(f"--value={m}" for m in meanings)]
    output = run(tmp_path, "lungtmb", "predict", "--cases", "cases.csv", *options)
    primary, normal = rows_of(tmp_path / "out/predictions.csv")
    assert (primary["status"], normal["status"]) == ("scored", "no_score")
    assert "normal tissue" in normal["reason"] and not normal["tmb_high_probability"]
    assert "Rows set aside in cases.csv: 1 normal tissue." in output


def test_slides_with_one_stem_keep_their_own_maps(predictor, tested, tmp_path):
    copies = [tmp_path / folder / "é 1.svs" for folder in "ab"]
    for copy, files in zip(copies, tested.files, strict=False):
        copy.parent.mkdir()
        shutil.copy(files[0], copy)
    result = predictor.predict(copies, tmp_path / "out")
    names = {name for slide in result.slides for name in slide.files}
    assert len(names) == 4 and names < visible(tmp_path / "out")
    assert result.tissue_mm2 == pytest.approx(sum(slide.tissue_mm2 for slide in result.slides))


def test_a_batch_survives_bad_slides_and_resumes(predictor, real_predictor, tested, tmp_path):
    for name, files in zip("abcde", tested.files, strict=False):
        shutil.copy(files[0], tmp_path / f"{name}.svs")
    whole = (tmp_path / "e.svs").read_bytes()
    (tmp_path / "e.svs").write_bytes(whole[: len(whole) // 3])
    table, out = tmp_path / "cases.csv", tmp_path / "out"
    table.write_text(
        "case_id,slide,age,sex,stage,smoking,mutation count\n"
        "gone,nowhere.svs,60,M,I,never,\n"
        "../1/2,a.svs,67,F,IIIA,ex-smoker,pending\n"
        "half,d.svs,,,,,\nhalf,e.svs,,,,,\n"
        "two,b.svs,70,M,II,current,\n"
        "x,c.svs,,,,,\ny,c.svs,,,,,\n"
    )
    results = {each.case_id: each for each in predict_table(predictor, table, out)}
    rows = {row["case_id"]: row for row in rows_of(out / "predictions.csv")}
    assert [name for name, row in rows.items() if row["status"] == "scored"] == ["../1/2", "two"]
    for name, cause in {"gone": "no such file", "half": "e.svs", "x": "case y"}.items():
        assert (rows[name]["status"], rows[name]["tmb_high_probability"]) == ("failed", "")
        assert cause in rows[name]["reason"] and str(tmp_path) not in rows[name]["reason"]
    alone = predictor.predict(tmp_path / "a.svs", tmp_path / "alone", case_id="../1/2", **VALUES)
    assert results["../1/2"] == alone
    assert (out / rows["../1/2"]["folder"]).resolve().parent == out / "cases"

    def recomputed(predictor=predictor):
        before = stamps(out)
        predict_table(predictor, table, out)
        return {
            path.parent.name for path, stamp in stamps(out).items() if before.get(path) != stamp
        }

    assert recomputed() == set()
    table.write_text(table.read_text().replace("70,M", "71,M"))
    assert recomputed() == {"two"}
    (tmp_path / "b.svs").write_bytes(whole)
    assert recomputed() == {"two"}
    assert len(recomputed(real_predictor)) == 2


def test_the_command_needs_only_the_model(smoke, slide, run, tmp_path):
    shutil.copytree(smoke / "data/model", tmp_path / "model")
    command = ["lungtmb", "predict", "--model", "model", "-o", "out"]
    options = [word for name, value in VALUES.items() for word in (f"--{name}", str(value))]
    output = run(tmp_path, *command, slide, *options, TF_CPP_MIN_LOG_LEVEL="3")
    saved = json.loads((tmp_path / "out/prediction.json").read_text())
    assert output.startswith(f"Synthetic data.\n{saved['call']}. ")
    assert len(saved["values"]) == 4 and visible(tmp_path) == {"model", "out"}


def test_ctrl_c_stops_a_long_checksum_beside_which_tensorflow_starts(
    predictor, field, tmp_path, monkeypatch
):
    started, finished = threading.Event(), []

    def long_checksum(path):
        assert started.wait(10)
        signal.raise_signal(signal.SIGINT)  # which Python always raises in the main thread
        threading.Event().wait(1)
        finished.append(path)

    monkeypatch.setattr(slide_inputs, "file_md5", long_checksum)
    monkeypatch.setattr(predictor_module, "SLOW_OPENING_S", 0.01)
    monkeypatch.setattr(predictor_module, "start_tensorflow", started.set)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    try:
        with pytest.raises(KeyboardInterrupt):
            predictor.predict(field, tmp_path / "out", mpp=1)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert not finished


def test_the_command_tells_of_failures_without_a_traceback(smoke, tmp_path, monkeypatch):
    (tmp_path / "cases.csv").write_text("case,slide\nA,absent.svs\n")
    options = ["--cases", "cases.csv", "--model", str(smoke / "data/model"), "-o", "out"]
    monkeypatch.setattr("sys.argv", ["lungtmb", "predict", *options])
    monkeypatch.setattr("signal.signal", lambda *_: None)  # or pytest would keep the handler
    with (
        chdir(tmp_path),
        pytest.raises(SystemExit, match=r"(?s)A: absent\.svs: no such.*`--slides`"),
    ):
        main()


def test_every_real_slide_gives_a_map_or_its_cause(real_data, predictor, tmp_path):
    causes = {
        "1065626.svs": "no H&E tissue",
        "CMU-1-Small-Region.svs": "trained on synthetic data",
        "CropBreastSlide.tiff": "too coarse",
        "overview.dcm": "too coarse",
        "tcga-cr-7395-01a-01-ts1.svs": "states no scale",
        "test3-TRITC 2 (560).ndpi": "not a bright-field|too coarse",
    }
    files = sorted(path for path in (real_data / "slides").rglob("*") if path.is_file())
    lines = [f"case {number},{path}" for number, path in enumerate(files)]
    (tmp_path / "cases.csv").write_text("\n".join(["case_id,slide", *lines]))
    results = predict_table(predictor, tmp_path / "cases.csv", tmp_path / "out")
    for path, result in zip(files, results, strict=True):
        assert result.tmb_high_probability is None
        assert any(cause in result.reason for cause in causes[path.name].split("|")), result.reason
    assert [path.name for path in tmp_path.rglob("*.geojson")] == [
        "CMU-1-Small-Region.patterns.geojson"
    ]
