"""`lungtmb evaluate`: a saved model on a labelled cohort."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score, roc_auc_score
from typer.testing import CliRunner

from benchmarks.bags import write_bag
from lungtmb.cli.app import app
from lungtmb.errors import InputError
from lungtmb.external import evaluate_table
from lungtmb.external.validation import ANALYSES, STATISTICS
from lungtmb.pipeline.files import file_sha256, read_json, write_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.params import read_yaml
from lungtmb.prediction import Predictor, predict_table
from lungtmb.stats.estimate import StatisticsSettings

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parent / "fixtures"
QUICK = StatisticsSettings(seed=0, draws=50)
TABLES_ONLY = {
    **dict.fromkeys(["inputs.slides", "inputs.slide_list", "inputs.annotations"]),
    "inputs.source": "ward",
    "inputs.features": {"lab": {"file": "clinical.csv", "columns": ["marker"]}},
    "stage_two.models": {"clinical": ["clinical"], "marker": ["lab"], "both": ["lab", "clinical"]},
    "stage_two.select_features": False,
    "stage_two.inverse_penalties": [1],
    "split.stage_two_folds": 3,
    "statistics.draws": QUICK.draws,
    "question.model": "marker",
}
UP_TO_THE_MODEL = ["plots", "report"]  # the stages to leave out


def cohort(cases, seed, prefix="patient"):
    rng = np.random.default_rng(seed)
    high = rng.random(cases) < 0.45
    return pd.DataFrame(
        {
            "case_id": [f"{prefix}{number:03}" for number in range(cases)],
            "site": rng.choice(["north", "south"], cases),
            "age": (rng.normal(66, 7, cases) - 6 * high).round(),
            "sex": rng.choice(["female", "male"], cases),
            "stage": rng.integers(1, 5, cases),
            "smoking": rng.choice(["never", "current"], cases),
            "marker": rng.normal(1.5 * high).round(3),
            "mutation_count": np.where(high, 400, rng.choice([100, 250], cases)),
        }
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory, new_study, run_stages):
    def train(table, changes):
        study = new_study(tmp_path_factory.mktemp("tables"), TABLES_ONLY | changes)
        table.to_csv(study / "local/inputs/clinical.csv", index=False)
        stages = read_yaml(study / "dvc.yaml")["stages"]
        run_stages(study, *(name for name in stages if name not in UP_TO_THE_MODEL))
        return study

    return train


@pytest.fixture(scope="module")
def study(trained):
    return trained(cohort(110, 0), {})


@pytest.fixture
def evaluate(study, tmp_path):
    """Evaluates a table into `out`, and gives its `metrics.json`."""

    def evaluate(table, model=study / "data/model", **options):
        table.to_csv(tmp_path / "cohort.csv", index=False)
        evaluate_table(
            Predictor(model), tmp_path / "cohort.csv", tmp_path / "out", statistics=QUICK, **options
        )
        return read_json(tmp_path / "out/metrics.json")

    return evaluate


@pytest.fixture
def lungtmb(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def lungtmb(*arguments):
        words = ["evaluate", "-o", "out", *map(str, arguments)]
        return CliRunner().invoke(app, words, catch_exceptions=False).output

    return lungtmb


def released(name, folder):
    shutil.unpack_archive(FIXTURES / f"{name}_format_1.zip", folder)
    return folder / "model"


def page(folder):
    return (folder / "out/report.html").read_text().replace("\xa0", " ")


def own_test_cases(study, split="tmb_test"):
    return read_frame(study / "data/split/cases.csv").query(split).case_id


def assert_is_the_studys(found, study):
    """Holm's adjustment is left out, as a study's covers its unseen sites too."""

    def plain(result):
        return pd.json_normalize(result).filter(regex="^(?!.*holm)").iloc[0].to_dict()

    expected = read_json(study / "metrics/tmb.json")
    for threshold, fitted in read_json(study / "data/stage_two/models.json").items():
        own, theirs = found[threshold], expected[threshold]
        assert own["cases"] == theirs["cases"]["test"] and own["cases"]["compared"]
        for model in fitted["models"]:
            assert plain(own[model]) == pytest.approx(plain(theirs[model]["test"]), abs=1e-5)
        assert own["paired_tests"].keys() == theirs["paired_tests"].keys()
        for pair, tests in theirs["paired_tests"].items():
            assert plain(own["paired_tests"][pair]) == pytest.approx(plain(tests["test"]))


def test_a_studys_own_test_set_gives_that_studys_figures(study, evaluate, tmp_path):
    table = cohort(110, 0)
    found = evaluate(
        table[table.case_id.isin(own_test_cases(study))].sample(frac=1, random_state=0)
    )
    assert_is_the_studys(found, study)
    assert found["question"]["model"] == "marker"
    for name in (
        "scores",
        "calibration",
        "calibration_line",
        "decision_curves",
        "subgroups",
        "feature_aucs",
    ):
        theirs = read_frame(study / f"data/analyze_tmb/{name}.csv").drop(columns="source")
        theirs = theirs.query("threshold == 'primary' and subset == 'test'").reset_index(drop=True)
        own = read_frame(tmp_path / f"out/tables/{name}_primary.csv").drop(columns="notice")
        pd.testing.assert_frame_equal(own, theirs, check_dtype=False)


def test_the_settings_are_those_of_a_new_study():
    params = read_yaml(Path(__file__).parents[1] / "params.yaml")
    assert STATISTICS.model_dump() == params["statistics"]
    assert ANALYSES.model_dump() == params["analyze_tmb"] | {"triage_sensitivities": []}


def test_a_shifted_cohort_gets_the_saved_probabilities_and_cut(study, evaluate, tmp_path):
    table = cohort(40, 1, "visitor").assign(age=lambda cases: cases.age + 10)
    found, saved = evaluate(table), read_json(study / "data/model/model.json")
    rows = pd.read_csv(tmp_path / "out/evaluated_cases.csv")
    fitted = saved["targets"]["primary"]["models"]["marker"]
    line = fitted["regression"]
    standardised = (table.marker - line["means"][0]) / line["scales"][0]
    expected = 1 / (
        1 + np.exp(-line["intercept"] - line["coefficients"]["lab.marker"] * standardised)
    )
    high, called = table.mutation_count >= 323, expected >= fitted["operating_point"]
    assert rows.probability_marker.tolist() == pytest.approx(expected.tolist())
    assert rows.high.tolist() == high.tolist() and rows.called_high_marker.equals(
        called.rename(None)
    )
    result = found["primary"]["marker"]
    assert result["auc"]["value"] == pytest.approx(roc_auc_score(high, expected))
    assert result["sensitivity"]["value"] == pytest.approx(recall_score(high, called))
    assert result["specificity"]["value"] == pytest.approx(recall_score(~high, ~called))

    training = cohort(110, 0)[lambda cases: cases.case_id.isin(own_test_cases(study, "tmb_train"))]
    shift = {row["input"]: row for row in found["shift"]["inputs"]}
    pooled = np.sqrt((training.age.var(ddof=0) + table.age.var(ddof=0)) / 2)
    difference = (table.age.mean() - training.age.mean()) / pooled
    assert shift["age"]["standardised_difference"] == pytest.approx(difference) and difference > 1
    assert shift["sex_male"]["training_mean"] == pytest.approx((training.sex == "male").mean())
    assert shift["sex_male"]["mean"] == pytest.approx((table.sex == "male").mean())
    text = page(tmp_path)
    assert f"In development, {(training.mutation_count >= 323).sum()} of {len(training)}" in text
    assert "cannot tell whether these patients trained it" in text
    assert not [
        word for word in ("TMB-Test", "TMB-Train", ">Paper", "held-out case") if word in text
    ]


def test_every_case_is_counted_once_and_only_its_own_files_name_it(study, lungtmb, run, tmp_path):
    table = cohort(40, 2, "visitor").astype(object).assign(organ="lung", exclude="", type="Primary")
    table.loc[0:1, "mutation_count"] = [None, 0]
    table.loc[2, "age"] = None
    table.loc[3, ["exclude", "mutation_count"]] = ["consent withdrawn", "odd"]
    table.loc[4, "type"] = "Metastasis"
    table.loc[5:6, ["organ", "stage"]] = ["skin", "odd"]
    table = table.rename(columns={"type": "Sample type", "mutation_count": "Last"})
    with pd.ExcelWriter(tmp_path / "export.xlsx") as book:
        table.head(3).to_excel(book, sheet_name="Draft", index=False)
        table.replace({"sex": {"female": "2"}}).to_excel(book, sheet_name="Final", index=False)
    run(tmp_path, "git", "init", "out")
    said = lungtmb(
        *("--model", study / "data/model", "--cases", "export.xlsx", "--draws", 50),
        *("--sheet", "Final", "--where", "organ=lung", "--value", "sex:2=female"),
        *("--column", "mutation_count=Last", "--primary", "both", "--baseline", "marker"),
    )
    found = read_json(tmp_path / "out/metrics.json")
    flow, rows = found["cohort"], pd.read_csv(tmp_path / "out/evaluated_cases.csv")
    assert (flow["listed"], flow["compared"], flow["rows_set_aside"]["not selected"]) == (38, 33, 2)
    assert flow["left_out"] == rows.left_out.value_counts().to_dict()
    assert flow["left_out"] == {
        "no TMB value": 2,
        "lacks age": 1,
        "excluded in the table": 1,
        "no primary tumour": 1,
    }
    assert len(rows) == 38
    test = found["primary"]["paired_tests"]["both_vs_marker"]
    assert (test["cases"], test["role"]) == (33, "primary") and "33 could be compared" in said
    seen = run(tmp_path / "out", "git", "ls-files", "--others", "--exclude-standard").split()
    shared = [tmp_path / "out" / name for name in seen] + list(tmp_path.glob("out/[ft]*/*.*"))
    assert "report.html" in seen and not [f for f in shared if b"visitor" in f.read_bytes()]


def test_another_unit_needs_a_threshold_and_the_report_says_so(evaluate, tmp_path):
    counted = cohort(30, 3)
    rates = counted.drop(columns="mutation_count").assign(
        mutations_per_mb=counted.mutation_count / 30
    )
    for options in ({}, {"unit": "per_megabase"}):
        with pytest.raises(InputError, match=r"323 mutations or more.* --threshold"):
            evaluate(rates, **options)
    assert not (tmp_path / "out").exists()
    evaluate(counted, threshold=323.00000001)  # the model's own, as far as it is ever printed
    assert "threshold that was given" not in page(tmp_path)
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/cases/*/*.json")}

    by_rate = evaluate(rates, unit="per_megabase", threshold=8)
    rows = pd.read_csv(tmp_path / "out/evaluated_cases.csv")
    expected = roc_auc_score(rates.mutations_per_mb >= 8, rows.probability_both)
    assert by_rate["primary"]["both"]["auc"]["value"] == pytest.approx(expected)
    assert (by_rate["primary"]["threshold"], by_rate["model"]["threshold"]) == (8, 323)
    assert "8 mutations per megabase or more, a threshold that was given" in page(tmp_path)
    assert "secondary" not in by_rate and not list(tmp_path.glob("out/*/*secondary*"))
    assert len(written) == 30 and written == {path: path.stat().st_mtime_ns for path in written}


def test_a_value_that_most_cases_lack_costs_only_its_models(evaluate, tmp_path):
    table = cohort(30, 4)
    table.loc[5:, "smoking"] = None
    found = evaluate(table)
    assert found["primary"]["clinical"] == {"not_run": "most cases lack smoking"}
    assert found["primary"]["marker"]["cases"] == found["cohort"]["compared"] == 30
    assert "Not measured, as most cases lack smoking" in page(tmp_path)
    assert "which set marker against the clinical model" in page(tmp_path)


def test_gaps_rare_levels_and_losses_are_all_accounted_for(trained, evaluate, tmp_path):
    def with_lobes(table):
        return table.assign(lobe=np.resize(["upper", "lower"], len(table)))

    own = {"lab": {"file": "clinical.csv", "columns": ["marker", "lobe"]}}
    training = with_lobes(cohort(110, 0))
    training.loc[::4, "marker"] = None
    model = trained(training, {"inputs.features": own}) / "data/model"
    table = with_lobes(cohort(30, 4))
    table.loc[0:1, "lobe"] = "hilum"
    table.loc[2:4, ["smoking", "sex"]] = ["former", "male"]
    table.loc[10:, "marker"] = None
    found = evaluate(table, model)
    flow, rows = found["cohort"], pd.read_csv(tmp_path / "out/evaluated_cases.csv")
    assert flow["left_out"] == {"has a level of smoking that training hardly saw": 3}
    assert flow["lost_by"]["sex"]["male"] == {"cases": (table.sex == "male").sum(), "lost": 3}
    rare = "has a level of lab.lobe that training hardly saw"
    assert flow["unscored"] == {"marker": {rare: 2}, "both": {rare: 2}}
    assert flow["imputed"] == {"lab.marker": 20} and found["primary"]["marker"]["cases"] == 25
    assert rows.probability_both.isna().equals(rows.left_out.fillna(rows.unscored_by_both).notna())
    assert "gave no score to 2 of" in page(tmp_path) and "lost, by subgroup" in page(tmp_path)
    assert "Coefficients were tested" not in page(tmp_path)


def test_the_report_says_that_the_pattern_model_was_borrowed(study, tmp_path):
    cohort(12, 5).to_csv(tmp_path / "cohort.csv", index=False)
    model = shutil.copytree(study / "data/model", tmp_path / "model")
    borrowed = {"borrowed": {"sha256": "ab" * 32, "trained_further": False}}
    write_json(model / "model.json", read_json(model / "model.json") | borrowed)
    changed = {"model.json": file_sha256(model / "model.json")}
    write_json(model / "checksums.json", read_json(model / "checksums.json") | changed)
    evaluate_table(Predictor(model), tmp_path / "cohort.csv", tmp_path / "out", statistics=QUICK)
    assert page(tmp_path).count(f"{'ab' * 32}, and used it unchanged") == 2  # summary and methods


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"mutation_count": None}, {}, "no case has a value for TMB"),
        ({"mutation_count": "many"}, {}, "column mutation_count"),
        ({}, {"threshold": 10}, "every case is TMB-high at 10 mutations"),
        ({}, {"threshold": float("nan")}, "above 0"),
        ({}, {"primary": "hybrid"}, "has no 'hybrid', only: clinical"),
        ({}, {"primary": "both", "baseline": "both"}, "must differ"),
    ],
)
def test_bad_input_stops_before_any_case(evaluate, tmp_path, change, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(cohort(12, 5).assign(**change), **options)
    assert not (tmp_path / "out").exists()


def test_counts_from_maf_files_need_their_own_threshold(evaluate, tmp_path):
    table = cohort(12, 5).drop(columns="mutation_count")
    variants = [
        (case, "Missense_Mutation", "TP53", "chr1", position)
        for number, case in enumerate(table.case_id)
        for position in range(1, number + 2)
    ]
    headings = ["Tumor_Sample_Barcode", "Variant_Classification", "Hugo_Symbol", "Chromosome"]
    maf = pd.DataFrame(variants, columns=[*headings, "Start_Position"])
    maf.to_csv(tmp_path / "calls.maf", sep="\t", index=False)
    with pytest.raises(InputError, match=r"MAF files.*--threshold"):
        evaluate(table, tables=[tmp_path / "calls.maf"])
    found = evaluate(table, tables=[tmp_path / "calls.maf"], threshold=8)
    assert found["primary"]["cases"] == {"compared": 12, "high": 5, "omitted": 0}


def test_a_model_knows_that_its_study_counted_in_maf_files(trained, evaluate):
    thresholds = {"thresholds.primary": 300, "thresholds.secondary": 150}
    model = trained(cohort(60, 0).assign(counted_in_maf=True), thresholds) / "data/model"
    table = cohort(12, 5)
    with pytest.raises(InputError, match=r"as its own study's did.*--threshold"):
        evaluate(table, model)
    assert evaluate(table.assign(counted_in_maf=True), model)["primary"]["threshold"] == 300


def test_it_overwrites_nothing_of_the_users_and_keeps_out_of_the_model(study, evaluate, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/metrics.json").write_text("mine")
    with pytest.raises(InputError, match=r"would overwrite metrics\.json"):
        evaluate(cohort(12, 5))
    assert (tmp_path / "out/metrics.json").read_text() == "mine"
    model = study / "data/model"
    with pytest.raises(InputError, match="results name patients"):
        evaluate_table(Predictor(model), tmp_path / "cohort.csv", model / "out")


def test_another_target(trained, evaluate, tmp_path):
    table = cohort(80, 6)
    table["EGFR"] = np.where(table.pop("mutation_count") > 323, "positive", "negative")
    study = trained(table, {"tables.target": "EGFR"})
    tested, model = table[table.case_id.isin(own_test_cases(study))], study / "data/model"
    found = evaluate(tested, model)
    assert_is_the_studys(found, study)
    assert (
        found["target"] == "EGFR"
        and "TMB" not in page(tmp_path).partition("<footer>")[0].split("base64")[0]
    )
    with pytest.raises(InputError, match="takes no unit or threshold"):
        evaluate(tested, model, threshold=1)
    with pytest.raises(InputError, match="no column is named 'EGFR'"):
        evaluate(tested.drop(columns="EGFR"), model)


def test_a_released_model_on_embeddings_that_are_named_after_their_cases(lungtmb, tmp_path):
    model, table = released("embeddings", tmp_path), cohort(16, 7)
    table.assign(smoking="current").to_csv(tmp_path / "cohort.csv", index=False)
    (tmp_path / "h5").mkdir()
    for number, case in enumerate(table.iloc[1:].itertuples()):
        write_bag(tmp_path / f"h5/{case.case_id}.h5", case.mutation_count > 323, number, 36, 6, 32)
    damaged = tmp_path / "h5/patient001.h5"
    whole = damaged.read_bytes()
    damaged.write_bytes(whole[:100])
    command = ["--model", model, "--cases", "cohort.csv", "--draws", 50]
    with pytest.raises(InputError, match=r"Case patient001: patient001\.h5"):
        lungtmb(*command, "--embeddings", "h5")
    left_out = read_json(tmp_path / "out/metrics.json")["cohort"]["left_out"]
    assert left_out == {"a file cannot be used": 1, "no diagnostic slide": 1}
    assert "incomplete" in page(tmp_path) and "patient001" not in page(tmp_path)

    damaged.write_bytes(whole)
    lungtmb(*command, "--embeddings", "h5")
    found = read_json(tmp_path / "out/metrics.json")
    results = predict_table(Predictor(model), "cohort.csv", "predicted", embeddings="h5")
    scores = [each.targets["primary"].models["embeddings"].probability for each in results[1:]]
    rows = pd.read_csv(tmp_path / "out/evaluated_cases.csv").iloc[1:]
    assert rows.probability_embeddings.tolist() == pytest.approx(scores)
    assert found["primary"]["embeddings"]["auc"]["value"] == roc_auc_score(
        rows.burden > 323, scores
    )
    assert "embeddings" in [row["input"] for row in found["shift"]["inputs"]]
    assert "does not record that share" in page(tmp_path)

    assert "Not measured, as most cases lack embeddings" in lungtmb(*command)
    assert read_json(tmp_path / "out/metrics.json")["primary"]["clinical"]["cases"] == 16
    with pytest.raises(InputError, match="no file is named after one of the cases"):
        lungtmb(*command, "--embeddings", model)


def slide_options(smoke, split, tmp_path, most=None):
    inputs, cases = smoke / "data/synthesize", own_test_cases(smoke, split)[:most]
    listed = pd.read_csv(inputs / "slide_list.csv", dtype="str")
    listed[listed.case_id.isin(cases)].to_csv(tmp_path / "cohort.csv", index=False)
    draws = read_yaml(smoke / "params.yaml")["statistics"]["draws"]
    files = ["--slides", inputs / "slides", "--table", inputs / "clinical.csv"]
    return ["--cases", "cohort.csv", *files, "--draws", draws]


def test_slides_give_their_studys_figures(smoke, lungtmb, tmp_path):
    lungtmb("--model", smoke / "data/model", *slide_options(smoke, "tmb_test", tmp_path))
    found = read_json(tmp_path / "out/metrics.json")
    assert_is_the_studys(found, smoke)
    assert found["shift"]["color"]["slides"] >= found["cohort"]["compared"]
    assert "SYNTHETIC DATA" in page(tmp_path)


def test_annotations_give_their_studys_aucs_and_leave_no_tiles(smoke, lungtmb, tmp_path):
    options = slide_options(smoke, "histo_test and source == 'synthetic'", tmp_path)
    annotations = ["--annotations", smoke / "data/synthesize/annotations"]
    lungtmb("--model", smoke / "data/model", *options, *annotations)
    found = read_json(tmp_path / "out/metrics.json")["histology"]
    expected = read_json(smoke / "metrics/histology.json")["synthetic"]
    assert {name: found[name] for name in expected} == expected and found["files_of_other_slides"]
    assert "Confusion matrix" in page(tmp_path)
    assert not list(tmp_path.rglob("*.jpg")) and not (tmp_path / "local").exists()


def test_a_released_model_on_slides(smoke, lungtmb, tmp_path):
    lungtmb(
        "--model", released("synthetic", tmp_path), *slide_options(smoke, "tmb_test", tmp_path, 6)
    )
    rows = pd.read_csv(tmp_path / "out/evaluated_cases.csv").query("left_out.isna()")
    found = read_json(tmp_path / "out/metrics.json")["primary"]["hybrid"]["auc"]["value"]
    assert found == pytest.approx(roc_auc_score(rows.high, rows.probability_hybrid))


def test_a_synthetic_model_measures_nothing_on_other_cases(lungtmb, tmp_path):
    cohort(12, 5).to_csv(tmp_path / "cohort.csv", index=False)
    with pytest.raises(InputError, match="nothing was measured"):
        lungtmb("--model", released("synthetic", tmp_path), "--cases", "cohort.csv")
    (reason,) = read_json(tmp_path / "out/metrics.json")["cohort"]["left_out"]
    assert "trained on synthetic data" in reason


def test_annotations_need_no_outcome_and_take_the_users_names(smoke, lungtmb, tmp_path):
    slide_options(smoke, "histo_test", tmp_path, 1)
    inputs, slide = smoke / "data/synthesize", pd.read_csv("cohort.csv").slide[0]
    drawn = min(inputs.glob(f"annotations/*/{Path(slide).stem}.geojson")).read_text()
    names = read_yaml(smoke / "params.yaml")["classes"]["names"]
    name = next(name for name in names if f'"{name}"' in drawn)
    (tmp_path / "drawn").mkdir()
    (tmp_path / f"drawn/{Path(slide).stem}.geojson").write_text(drawn.replace(name, "mine"))
    command = ["--model", smoke / "data/model", "--cases", "cohort.csv", "--draws", 50]
    command += ["--slides", inputs / "slides", "--annotations", "drawn"]
    with pytest.raises(InputError, match=r"'mine'.*--alias NAME=CLASS"):
        lungtmb(*command)
    assert "no case has a value for TMB" in lungtmb(*command, "--alias", f"mine={name}")
    found = read_json(tmp_path / "out/metrics.json")
    assert found["histology"]["cases_with"][name] == 1 and "primary" not in found
