"""Gaps and categories in declared features, rare levels, and who a complete-case rule loses."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from lungtmb.cohort.target import Target
from lungtmb.comparison.regressions import _Predictions
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame, write_frame
from lungtmb.prediction import Predictor
from lungtmb.prediction.batch import predict_table
from lungtmb.prediction.explanation import headline
from lungtmb.tables.values import parse_level
from lungtmb.tmb.blocks import Available
from lungtmb.tmb.levels import learnable_cases, least_cases
from lungtmb.tmb.model import deviations, imputed_inputs, score_case
from lungtmb.tmb.nested import nested_predictions
from lungtmb.tmb.regression import Design, Regression
from lungtmb.tmb.settings import StageTwoSettings
from lungtmb.tmb.training import fit_at_thresholds, fit_stage_two
from tests.studies import NO_SLIDES

CLINICAL, OWN = ["age", "sex", "stage", "smoking"], ["own.packs", "own.lobe"]
BLOCKS = {"clinical": Available(CLINICAL), "own": Available(OWN)}
SETTINGS = StageTwoSettings(
    inverse_penalties=[1],
    select_features=False,
    models={"clinical": ["clinical"], "own": ["own"], "both": ["own", "clinical"]},
)
ORDINARY = {"age": 60, "sex": "female", "stage": 1, "smoking": "current"}


def cohort(count=240):
    """Never-smokers have no pack-years, as in TCGA. The last quarter is held out."""
    rng, numbers = np.random.default_rng(0), np.arange(count)
    smoking = rng.choice(["never", "current", "former"], count)
    packs = np.where(smoking == "never", np.nan, rng.gamma(4, 10, count).round())
    lobe = rng.choice(["upper", "lower", "middle"], count, p=[0.6, 0.25, 0.15])
    log_odds = np.nan_to_num(packs / 15) + 2 * (lobe == "lower") - 3
    return pd.DataFrame(
        {
            "case_id": [f"c{number}" for number in numbers],
            "site": rng.choice(list("abcdef"), count),
            "age": rng.integers(40, 85, count),
            "sex": rng.choice(["female", "male"], count),
            "stage": rng.integers(1, 5, count),
            "smoking": smoking,
            "own.packs": packs,
            "own.lobe": lobe,
            "high": rng.random(count) < expit(log_odds),
            "tmb_train": numbers < 0.75 * count,
            "tmb_test": numbers >= 0.75 * count,
            "stage_two_fold": numbers % 5,
        }
    )


def fitted(cases, settings=SETTINGS):
    return fit_stage_two(cases, cases.high, BLOCKS, settings)


def oracle(training, tested):
    coding = make_column_transformer(
        (SimpleImputer(add_indicator=True), ["own.packs"]),
        (OneHotEncoder(drop=["upper"], sparse_output=False), ["own.lobe"]),
    )
    model = make_pipeline(coding, StandardScaler(), LogisticRegression(tol=1e-10, max_iter=1000))
    return model.fit(training, training.high).predict_proba(tested)[:, 1]


def test_each_fold_imputes_and_encodes_as_a_scikit_learn_pipeline_does():
    cases = cohort()
    ours, training = fitted(cases).probabilities.own, cases[cases.tmb_train]
    expected = oracle(training, cases[cases.tmb_test])
    assert ours[cases.tmb_test].tolist() == pytest.approx(expected, abs=1e-5)
    for fold, tested in training.groupby("stage_two_fold"):
        kept = training[training.stage_two_fold != fold]
        shift = logit(training.high.mean()) - logit(kept.high.mean())
        expected = expit(logit(oracle(kept, tested)) + shift)
        assert ours[tested.index].tolist() == pytest.approx(expected, abs=1e-5)


def test_nested_cross_validation_imputes_from_the_other_folds():
    cases = cohort().assign(histo_train=False, histo_calibration=False)
    dealt = cases[["case_id"]].assign(by_site=False, repeat=0, fold=cases.index % 3)
    rows = nested_predictions(cases, dealt, {"own": OWN}, SETTINGS)
    for fold in range(3):
        expected = oracle(cases[dealt.fold != fold], cases[dealt.fold == fold])
        assert rows.probability[rows.fold == fold].tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("test", [False, True])
def test_compare_refits_the_model_that_the_study_fitted(test):
    cases = cohort().assign(fraction_solid=np.linspace(0, 1, 240), unscored=None)
    cases = cases.assign(burden=cases.high * 2, unseen_sites=False)
    cases.loc[:1, "own.lobe"] = "hilum"
    blocks = BLOCKS | {"own": Available([*OWN, "fraction_solid"])}
    models, predictions = fit_at_thresholds(cases, blocks, {"primary": Target(1)}, SETTINGS)
    replicas = pd.concat(cases[["case_id", "fraction_solid"]].assign(replica=n) for n in (0, 1))
    files = {"cases.csv": cases, "predictions.csv": predictions, "replicas.csv": replicas}
    revision = SimpleNamespace(json=lambda *_: models, frame=lambda _, name: files[name])
    side = _Predictions(revision, test)
    refitted, expected = side.by_member(LungCnnHisto, "own")[0], side.scored.own.dropna()
    assert (expit(refitted) if test else refitted).to_dict() == pytest.approx(expected.to_dict())


def test_a_gap_in_a_category_is_the_mean_of_its_levels_with_a_flag():
    cases = cohort()
    cases.loc[::6, "own.lobe"] = None
    coded = pd.get_dummies(cases["own.lobe"], dtype=float).drop(columns="upper")
    coded = SimpleImputer().fit_transform(coded.mask(cases["own.lobe"].isna(), axis=0))
    coded = np.column_stack([coded, cases["own.lobe"].isna()])
    model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10)).fit(coded, cases.high)
    ours = Regression.fit(Design.of(cases, ["own.lobe"]), cases.high.to_numpy(), 1.0)
    singly = [ours.probabilities(Design.of(c, ["own.lobe"])) for c in cases.to_dict("records")]
    assert np.ravel(singly) == pytest.approx(model.predict_proba(coded)[:, 1], abs=1e-5)


@pytest.mark.parametrize("known", [0, 2, 120, 238])
def test_no_pattern_of_gaps_loses_a_case(known):
    cases = cohort().assign(tmb_train=True, tmb_test=False)
    cases["own.packs"] = cases.age.where(cases.index < known)
    cases["own.lobe"] = cases["own.lobe"].where((cases.index < known) & (known > 2))
    result = fitted(cases, SETTINGS.model_copy(update={"select_features": True}))
    assert result.probabilities.shape == (240, 4) and result.probabilities.notna().all(axis=None)
    terms = result.models["own"].regression.coefficients
    assert ("own.packs" in terms, "own.packs == unknown" in terms) == (known > 2, known == 120)
    assert ("own.packs" in imputed_inputs({}, result.models["own"])) == (known > 2)


def test_gaps_do_not_make_a_known_value_look_far_from_the_others():
    cases = cohort()
    packs, model = cases["own.packs"][cases.tmb_train], fitted(cases).models["own"]
    found = deviations({"own.packs": 90, "own.lobe": "upper"}, model)
    assert found == {"own.packs": pytest.approx((90 - packs.mean()) / packs.std(ddof=0))}


@pytest.mark.parametrize(
    ("name", "common", "rare"),
    [("smoking", "current", "never"), ("sex", "female", "male"), ("own.lobe", "upper", "lower")],
)
@pytest.mark.parametrize("seen", [0, 4, 5])
def test_a_level_needs_five_training_cases(name, common, rare, seen):
    cases = cohort()
    cases[name] = cases[name].replace(rare, common)
    cases.loc[[*range(seen), 239], name] = rare
    result = fitted(cases)
    unscored = cases.index[result.probabilities.both.isna()].tolist()
    assert unscored == ([] if seen == 5 else [*range(seen), 239])
    counts = {name: {"tmb_train": seen, "tmb_test": 1}}
    assert result.rare_levels.get("both") == (None if seen == 5 else counts)
    assert result.probabilities["clinical" if name in OWN else "own"].notna().all()


def test_a_rare_time_of_quitting_joins_the_other_former_smokers():
    cases = cohort().replace({"smoking": {"former": "former_within_15y"}})
    cases.loc[:1, "smoking"] = "former_over_15y"
    models = {"clinical": fitted(cases).models["clinical"]}
    long_ago, lately = (
        score_case(ORDINARY | {"smoking": f"former_{when}_15y"}, models)
        for when in ("over", "within")
    )
    assert long_ago == lately != {}


def test_a_small_study_keeps_its_ordinary_patients():
    assert [least_cases(count) for count in (8, 20, 30, 40, 50, 5000)] == [2, 2, 3, 4, 5, 5]
    cases = pd.DataFrame({"smoking": ["never"] * 3 + ["current"] * 26 + ["former"]})
    assert set(learnable_cases(cases, ["smoking"]).smoking) == {"never", "current"}


def test_a_level_is_counted_among_the_cases_that_are_learnt_from():
    cases = cohort().assign(sex="female")
    cases.loc[:4, "sex"], cases.loc[:2, "own.lobe"] = "male", "hilum"
    assert learnable_cases(cases, ["sex", "own.lobe"]).index.tolist() == list(range(5, 240))


def test_a_column_of_names_is_no_model():
    cases = cohort()
    result = fitted(cases.assign(**{"own.lobe": cases.case_id}))
    assert list(result.models) == ["clinical"]
    assert "rare levels of own.lobe" in result.not_run["own"]


@pytest.mark.parametrize("texts", [["1", "2.0", "-1"], ["TRUE", "False"], ["inf", "1e3"], ["=A1"]])
def test_levels_stay_distinct_text_in_a_file(tmp_path, texts):
    levels = list(map(parse_level, texts))
    write_frame(tmp_path / "f.csv", pd.DataFrame({"own.code": levels}))
    assert read_frame(tmp_path / "f.csv")["own.code"].tolist() == levels
    assert len(set(levels)) == len(texts) and list(map(parse_level, levels)) == levels


@pytest.fixture(scope="module")
def study(tmp_path_factory, new_study, run_stages):
    """A study of tables alone, and its table. Cases 0 to 5 lack an age, and 6 a stage."""
    folder, cases = tmp_path_factory.mktemp("gaps"), cohort()
    table = cases[["case_id", "site", *CLINICAL]].assign(
        mutation_count=np.where(cases.high, 400, 100 + cases.index),
        split=np.where(cases.tmb_train, "train", "test"),
        packs=cases["own.packs"],
        lobe=cases["own.lobe"].mask(cases.index % 2 == 0, cases["own.lobe"].str.upper()),
        scanner=cases.index % 3,
    )
    table.loc[:5, "age"], table.loc[6, "stage"] = np.nan, np.nan
    table.loc[[10, 239], "lobe"], table.loc[238, "scanner"] = "Hilum", np.nan
    table.to_csv(folder / "t.csv", index=False)
    own = {"file": "t.csv", "columns": ["packs", "lobe", "scanner"], "categories": ["scanner"]}
    changes = NO_SLIDES | {
        **{"inputs.source": "ward", "inputs.tables": ["t.csv"], "inputs.features": {"own": own}},
        "stage_two.models": {"clinical": ["clinical"], "both": ["own", "clinical"]},
        "stage_two.select_features": False,
        "stage_two.nested.repeats": 1,
        "statistics.draws": 50,
    }
    study = new_study(folder, changes, [folder / "t.csv"])
    run_stages(study)
    return study, table


@pytest.mark.slow
def test_the_study_and_predict_agree_on_every_kind_of_case(study, tmp_path):
    folder, table = study
    table[228:].drop(columns="split").to_csv(tmp_path / "new.csv", index=False)
    rows = read_frame(folder / "data/stage_two/predictions.csv").query("threshold == 'primary'")
    rows = rows.set_index("case_id")[["clinical", "both"]]
    results = predict_table(Predictor(folder / "data/model"), tmp_path / "new.csv", tmp_path / "o")
    for result in results:
        scores = {name: s.probability for name, s in result.targets["primary"].models.items()}
        assert scores == pytest.approx(rows.loc[result.case_id].dropna().to_dict())
    assert rows.index[rows.both.isna()].tolist() == ["c10", "c239"]
    assert {result.headline_model for result in results} == {"clinical", "both"}
    assert results[-1].targets["primary"].rare_levels == {"both": {"own.lobe": "hilum"}}
    assert "Under 5 training cases had own.lobe 'hilum'" in " ".join(results[-1].notices)
    assert "has hardly seen" in next(tmp_path.glob("o/**/c239/*.html")).read_text()
    assert "hilum" not in (folder / "data/model/model.json").read_text()


@pytest.mark.slow
def test_a_headline_never_rests_quietly_on_an_imputed_value(study, tmp_path):
    predictor = Predictor(study[0] / "data/model")

    def predict(**features):
        given = {"packs": 40, "lobe": "Upper", "scanner": 1.0} | features
        given = {f"own.{name}": value for name, value in given.items() if value is not None}
        return predictor.predict([], tmp_path / str(features), **ORDINARY, features=given)

    dissent = "The only other model, Clinical, disagrees and calls the case TMB-high."
    assert (predict().headline_model, predict().notices) == ("both", [dissent])
    result = predict(packs=None)
    assert result.headline_model == "clinical" and "imputed own.packs" in result.notices[0]
    assert result.targets["primary"].models["both"].imputed == ["own.packs"]

    for target in predictor.model.description.targets.values():
        del target.models["clinical"]
    result = predict(packs=None, lobe="lower")
    assert result.headline_model == "both" and "It imputed own.packs." in headline(result)
    result = predict(scanner=None)  # which no training case lacked
    assert not result.targets and "only own.scanner" in result.reason
    result = predict(lobe="uper")
    assert result.status == "no_score" and "lower, middle, upper" in result.reason


@pytest.mark.slow
def test_the_results_say_who_was_lost_and_who_was_imputed(study):
    folder, table = study
    losses = read_json(folder / "metrics/cohort.json")["complete_cases"]
    lost = table[CLINICAL].isna().any(axis=1)
    assert (losses["cases"], losses["lost"], losses["lacking"]["age"]) == (240, 7, 6)
    status = np.where(table.mutation_count >= 323, "TMB-high", "TMB-low")
    for name, groups in {"sex": table.sex, "smoking": table.smoking, "status": status}.items():
        expected = lost.groupby(groups).agg(cases="size", lost="sum")
        assert losses["by"][name] == expected.to_dict("index")
    assert losses["by"]["age"]["unknown"] == {"cases": 6, "lost": 6}
    page = (folder / "data/report/report.html").read_text()
    for words in ("loses 7 of 240 cases", "own.packs for", "at a rare level", "against upper"):
        assert words in page
    rare = "For both, we left out 1 development case and 1 test case at a level of own.lobe"
    assert page.replace("\xa0", " ").count(rare) == 2, "in the summary and in the methods"
