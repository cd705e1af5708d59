"""A study of two tiny encoders that it runs and one imported for whole slides, from end to end.

Slides and vectors are generated: a high case is a little bluer, and its vector is shifted.
"""

import re
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from lungtmb.comparison.compare import compare_revisions
from lungtmb.errors import InputError
from lungtmb.external import evaluate_table
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.params import read_yaml
from lungtmb.prediction import Predictor, predict_table
from lungtmb.stats.estimate import StatisticsSettings
from lungtmb.study.profiles import set_params
from tests.studies import NO_SEARCHES, commit, copy_of

pytestmark = pytest.mark.slow

CASES, WIDTH, DRAWS = 60, 12, 50
NAMES = [f"TCGA-05-{4000 + number}" for number in range(CASES)]
SMALL, UNIMPORTED = NAMES[10:14], NAMES[2:10]  # without a tile of `wide`, and a file of `titan`
CHANGES = NO_SEARCHES | {
    "inputs.source": "generated",
    "inputs.annotations": None,
    "inputs.slide_list": None,
    "split.held_out_sites": [],
    "split.stage_two_folds": 3,
    "split.weak_folds": 3,
    "stage_two.models": {"clinical": ["clinical"]},
    "stage_two.nested.folds": 3,
    "statistics.draws": DRAWS,
    "train_weak.enabled": False,
    "train_weak.embeddings.replicas": 1,
    "train_weak.embeddings.bag_tiles": 8,
    "train_weak.embeddings.fit.rounds": 1,
    "train_weak.embeddings.fit.steps_per_round": 5,
}


def stems(case):
    return [f"{case}-01Z-00-DX{part}" for part in range(1, 2 + (int(case[-2:]) % 5 == 0))]


def write_slide_vector(path, vector, name="titan"):
    """As TRIDENT saves it: one row, beside the places of the tiles that it came from."""
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file["features"], file["coords"] = np.float32(vector), np.zeros((7, 2), int)
        file["features"].attrs["savetodir"] = f"out/slide_features_{name}"


@pytest.fixture(scope="module")
def study(tmp_path_factory, new_study, run_stages, write_tiny_encoder, write_svs, pink_noise):
    folder = new_study(tmp_path_factory.mktemp("encoders"), CHANGES)
    (inputs := folder / "local/inputs").joinpath("slides").mkdir()
    rng, high = np.random.default_rng(0), np.arange(CASES) % 2
    for case, is_high in zip(NAMES, high, strict=True):
        for stem in stems(case):
            side = 160 if case in SMALL else 200
            pixels = pink_noise(side, side, rng.integers(2**31)).repeat(2, 0).repeat(2, 1)
            pixels[..., 2] += np.uint8(rng.integers(12) + 8 * is_high)
            write_svs(inputs / f"slides/{stem}.svs", pixels, 0.5)
            if case not in UNIMPORTED:
                write_slide_vector(inputs / f"titan/{stem}.h5", rng.normal(0.5 * is_high, 1, WIDTH))
    values = {"age": rng.integers(40, 85, CASES), "sex": "F", "stage": 1, "smoking": "never"}
    cases = pd.DataFrame({"case_id": NAMES, "mutation_count": 100 + 400 * high, **values})
    cases.to_csv(inputs / "clinical.csv", index=False)
    encoders = {}
    for seed, (name, tile_um) in enumerate({"fine": 48, "wide": 352}.items()):
        sha256 = write_tiny_encoder(inputs / name, seed).sha256
        encoders[name] = {"file": name, "sha256": sha256, "tile_um": tile_um}
    set_params(folder, {"encoders": encoders | {"titan": {"folder": "titan"}}})
    run_stages(folder)
    return folder


@pytest.fixture(scope="module")
def predictor(study):
    return Predictor(study / "data/model")


@pytest.fixture(scope="module")
def held_out(study):
    rows = read_frame(study / "data/stage_two/predictions.csv")
    return rows.query("tmb_test and threshold == 'primary'").set_index("case_id")


def files_of(study, case, folder="slides", suffix="svs"):
    return [study / f"local/inputs/{folder}/{stem}.{suffix}" for stem in stems(case)]


def test_each_encoder_is_measured_on_its_own_cases_and_each_pair_on_those_that_it_shares(
    study, held_out
):
    metrics = read_json(study / "metrics/tmb.json")
    primary, cases = metrics["primary"], held_out.index
    own = {"fine": cases, "wide": cases.difference(SMALL), "titan": cases.difference(UNIMPORTED)}
    assert len(own["wide"]) < len(cases) > len(own["titan"])
    assert primary["clinical"]["test"]["cases"] == len(cases)

    def auc(name, among):
        return roc_auc_score(held_out.high[among], held_out[name][among])

    for name, scored in own.items():
        assert primary[f"{name}_tmb"]["test"]["cases"] == len(scored)
        assert primary[name]["test"]["auc"]["value"] == pytest.approx(auc(name, scored))
        assert metrics["nested"]["primary"]["models"][name]["auc"]["value"] > 0.6
    for first, second in [("wide", "fine"), ("titan", "fine"), ("titan", "wide")]:
        test, both = primary["paired_tests"][f"{first}_vs_{second}"]["test"], own[first]
        both = both.intersection(own[second])
        assert (test["cases"], test["sides"]) == (len(both), 2)
        gain = auc(first, both) - auc(second, both)
        assert test["auc_difference"]["value"] == pytest.approx(gain)
        assert test["p_holm"] >= test["p"]
        assert metrics["nested"]["primary"]["paired"][f"{first}_vs_{second}"]["cases"]
    assert metrics["question"]["model"] == "fine_tmb"


def test_vectors_of_whole_slides_get_a_plain_regression_and_no_attention(study):
    cases = read_frame(study / "data/features/cases.csv").set_index("case_id").drop(UNIMPORTED)

    def vector(path):
        with h5py.File(path) as file:
            return file["features"][:]

    by_case = [list(map(vector, files_of(study, case, "titan", "h5"))) for case in cases.index]
    means = np.array([np.mean(each, axis=0) for each in by_case])
    means = (means - means[cases.ws_train].mean(axis=0)) / means[cases.ws_train].std(axis=0)
    regression = LogisticRegression(C=1 / WIDTH)
    regression.fit(means[cases.ws_train], cases.burden[cases.ws_train] > 323)
    expected = regression.decision_function(means[cases.held_out])
    assert np.corrcoef(expected, cases.titan[cases.held_out])[0, 1] > 0.9999
    folder = study / "data/encoder_models"
    assert not (folder / "titan/maps").exists() and not (folder / "titan/history.csv").exists()
    assert len(list((folder / "fine/maps").iterdir())) == sum(len(stems(case)) for case in NAMES)


def test_no_slide_is_decoded_at_one_micron_and_no_weights_are_saved(study):
    assert not list(study.glob("local/work/tiles/*/*.jpg"))
    assert not list((study / "data/model").rglob("*.safetensors"))
    saved = read_json(study / "data/model/model.json")
    assert (saved["format_version"], saved["networks"]) == (2, ["fine", "wide", "titan"])


def test_the_report_and_the_card_name_each_encoder(study, run_stages, tmp_path):
    table = read_frame(study / "data/report/tables/encoders.csv").set_index("name")
    assert table.cases_without_vectors.to_dict() == {"fine": 0, "wide": 4, "titan": 8}
    page = (study / "data/report/report.html").read_text()
    for text in ("wide with clinical", "titan against fine", "no vectors for 8 cases"):
        assert text in page
    assert "for each tile of 352 µm" in (study / "data/model/MODEL_CARD.md").read_text()
    assert "cases from TCGA, on which" not in page and "TCGA-05" not in page
    tiles = read_frame(study / "data/gallery/pictures.csv")
    assert tiles.groupby("group").side_um.agg(set).to_dict() == {"fine": {48}, "wide": {352}}

    copy = copy_of(study, tmp_path)
    record = copy / "data/encode/encoders.json"
    record.write_text(record.read_text().replace('"saw_tcga": null', '"saw_tcga": true', 1))
    run_stages(copy, "report")
    assert "on which fine was pretrained" in (copy / "data/report/report.html").read_text()


def test_a_slide_alone_gets_the_studys_scores_and_attention(study, predictor, held_out, tmp_path):
    case = next(case for case in held_out.dropna().index if len(stems(case)) == 2)
    result = predictor.predict(files_of(study, case), tmp_path)
    scores = result.targets["primary"].models
    assert {name: each.probability for name, each in scores.items()} == pytest.approx(
        held_out.loc[case, ["fine", "wide"]].to_dict(), rel=1e-6
    )
    assert "embeddings from titan" in " ".join(result.notices)
    page = (tmp_path / "prediction.html").read_text()
    for name in ("fine", "wide"):
        assert f"{name} attention" in page
        for stem in stems(case):
            own = study / f"data/encoder_models/{name}/maps/{stem}.png"
            assert (tmp_path / f"{stem}.{name}.attention.png").read_bytes() == own.read_bytes()

    files = [*files_of(study, case), *files_of(study, case, "titan", "h5")]
    scores = predictor.predict(files, tmp_path).targets["primary"].models
    assert scores["titan"].probability == pytest.approx(held_out.titan[case], rel=1e-6)
    assert not list(tmp_path.glob("*.titan.*"))


def test_evaluating_the_test_set_from_slides_gives_the_studys_aucs(
    study, predictor, held_out, tmp_path
):
    inputs = study / "local/inputs"
    cases = read_frame(inputs / "clinical.csv")
    cases[cases.case_id.isin(held_out.index)].to_csv(tmp_path / "cases.csv", index=False)
    given = {"slides": inputs / "slides", "embeddings": [f"titan={inputs / 'titan'}"]}
    statistics = StatisticsSettings(seed=0, draws=DRAWS)
    evaluate_table(predictor, tmp_path / "cases.csv", tmp_path, statistics=statistics, **given)
    found, own = read_json(tmp_path / "metrics.json"), read_json(study / "metrics/tmb.json")
    for model in ("clinical", "fine", "wide_tmb", "titan"):
        assert found["primary"][model]["auc"] == own["primary"][model]["test"]["auc"]
    assert "titan_vs_wide" in found["primary"]["paired_tests"]


def test_another_machine_is_asked_for_the_weights_and_takes_no_others(
    study, held_out, write_tiny_encoder, tmp_path
):
    model, case = shutil.copytree(study / "data/model", tmp_path / "model"), held_out.index[-1]
    inputs = study / "local/inputs"
    sha256 = read_yaml(study / "params.yaml")["encoders"]["wide"]["sha256"]
    (tmp_path / "cases.csv").write_text(f"case_id,slide\n{case},{files_of(study, case)[0]}\n")
    with pytest.raises(InputError, match=f"for wide. Get .* {sha256} .*`--weights`"):
        predict_table(Predictor(model, [inputs / "fine"]), tmp_path / "cases.csv", tmp_path / "out")
    with pytest.raises(InputError, match="no encoder of this model has these weights"):
        Predictor(model, [write_tiny_encoder(tmp_path / "other", seed=9).file])
    predictor = Predictor(model, [inputs / "wide/model.safetensors", inputs / "fine"])
    scores = predictor.predict(files_of(study, case), tmp_path / "out").targets["primary"].models
    assert scores["wide"].probability == pytest.approx(held_out.wide[case], rel=1e-6)


def test_changing_one_encoder_recomputes_no_other_and_compare_sees_it(
    study, run, run_stages, tmp_path
):
    def record():
        run(copy, "dvc", "commit", "--force")
        return {path for path in copy.glob("local/work/e*/*") if path.is_dir()}

    copy = copy_of(study, tmp_path)
    before = record()
    commit(copy)
    shutil.copytree(copy / "local/inputs/titan", twin := copy / "local/inputs/twin")
    for seed, file in enumerate(sorted(twin.iterdir())):
        write_slide_vector(file, np.random.default_rng(seed).normal(size=WIDTH))
    encoders = read_yaml(copy / "params.yaml")["encoders"]
    encoders["wide"]["tile_um"] = 96
    changes = {"encoders": encoders | {"twin": {"folder": "twin"}}, "stage_two.nested.repeats": 0}
    set_params(copy, changes)
    run_stages(copy, "inventory", "cohort", "split", "encode", "encoder_models", "cross_validate")
    run_stages(copy, "features", "stage_two", "evaluate_tmb", "model")

    kinds = pd.Series([path.parent.name for path in record() - before]).value_counts().to_dict()
    slides, members = sum(len(stems(case)) for case in NAMES), CHANGES["split.weak_folds"] + 1
    assert kinds == {"encoded": slides, "embeddings": len(list(twin.iterdir())) + 2 * members}
    comparison = compare_revisions(copy, "HEAD")
    assert set(comparison.retrained) == {"wide", "twin"}
    verdicts = {row.name: row.verdict for row in comparison.rows}
    assert verdicts["fine"] == verdicts["titan_tmb"] == "identical" != verdicts["wide"]

    # Nothing in the files of these two tells them apart.
    predictor, stem = Predictor(copy / "data/model"), stems(NAMES[-1])[0]
    files = {name: copy / f"local/inputs/{name}/{stem}.h5" for name in ("titan", "twin")}
    with pytest.raises(InputError, match="whether it is from titan or twin"):
        predictor.predict(files["twin"], tmp_path / "out")
    found = predictor.predict([], tmp_path / "out", embeddings=files).image_features
    logits = {n: read_json(copy / f"data/encoder_models/{n}/logits.json")[NAMES[-1]] for n in files}
    assert [found[name] for name in files] == pytest.approx([logits[name][-1] for name in files])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"fine": "titan"}, "the model runs fine itself"),
        ({"conch": "titan"}, "imports no conch, only titan"),
        (["titan", "titan=titan"], "one folder of its own"),
        ({"titan": "fine"}, "no file is named after one of the cases"),
    ],
)
def test_folders_that_do_not_suit_the_model_are_refused(
    study, predictor, monkeypatch, tmp_path, given, message
):
    monkeypatch.chdir(study / "local/inputs")
    with pytest.raises(InputError, match=re.escape(message)):
        predict_table(predictor, "clinical.csv", tmp_path, slides="slides", embeddings=given)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("no_such_encoder", "encoders.x: No encoder is called no_such_encoder"),
        ({"file": "absent.safetensors"}, "encoders.x: .*absent.safetensors is neither a file"),
        ({"file": "fine"}, 'add to this encoder: sha256: "'),
        ({"file": "fine", "sha256": "0" * 64}, "has the SHA-256"),
    ],
)
def test_a_wrong_encoder_stops_the_study_before_any_slide_is_read(
    study, run_stages, tmp_path, entry, message
):
    for name in ("dvc.yaml", "params.yaml"):
        shutil.copy(study / name, tmp_path)
    for name in ("stages", "lungtmb"):
        (tmp_path / name).symlink_to(study / name)
    shutil.copytree(study / "local/inputs/fine", tmp_path / "local/inputs/fine")
    set_params(tmp_path, {"encoders": {"x": entry}})
    with pytest.raises(InputError, match=message):
        run_stages(tmp_path, "inventory")


def test_slides_too_coarse_for_one_encoder_are_named_before_any_encoder_runs(
    study, run_stages, tmp_path
):
    copy = copy_of(study, tmp_path)
    shutil.rmtree(copy / "local/work/encoded")
    encoders = read_yaml(copy / "params.yaml")["encoders"]
    encoders["wide"]["tile_um"] = 12
    set_params(copy, {"encoders": encoders})
    with pytest.raises(InputError, match=f"(?s){NAMES[0]}.*too coarse for wide, .*mpp to 0.5"):
        run_stages(copy, "inventory", "encode")
    assert not (copy / "local/work/encoded").exists()
