import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from lungtmb.evaluation.analyses import (
    calibration_rows,
    correlation_rows,
    feature_auc_rows,
    site_auc_rows,
    subgroup_rows,
    triage_rows,
)
from lungtmb.evaluation.coefficients import coefficient_rows
from lungtmb.stats.coefficients import LogisticFits, coefficient_inference
from lungtmb.stats.estimate import StatisticsSettings
from lungtmb.tmb.regression import Design, Regression
from lungtmb.tmb.settings import AnalysisSettings

STATISTICS = StatisticsSettings(seed=0, draws=200)
PATTERNS = ["fraction_acinar", "fraction_solid", "fraction_lepidic"]


@pytest.fixture
def cases():
    rng, count = np.random.default_rng(0), 400
    frame = pd.DataFrame(rng.dirichlet([1, 1, 1], count), columns=PATTERNS).assign(
        sex=rng.choice(["female", "male"], count),
        smoking=rng.choice(["never", "current"], count),
        site=rng.choice(["a", "b", "c"], count, p=[0.6, 0.38, 0.02]),
        stage=2,
        tmb_train=True,
        stage_two_fold=np.arange(count) % 10,
    )
    frame["model"] = expit(4 * frame.fraction_solid + frame.smoking.eq("current") - 2.5)
    return frame.assign(high=rng.random(count) < frame.model)


@pytest.mark.parametrize(("inverse_penalty", "start"), [(0.01, 0), (1, 0.1), (10, 0), (10, 50)])
def test_batched_refits_equal_scikit_learns(cases, inverse_penalty, start):
    x, y = cases[PATTERNS].to_numpy() * 4, cases.high.to_numpy(float)
    weights = np.random.default_rng(0).poisson(1, (5, len(x))).astype(float)
    *fits, one_class = LogisticFits(x, inverse_penalty).fit(y, np.vstack([weights, y]), start)
    for fit, weight in zip(fits, weights, strict=True):
        model = LogisticRegression(C=inverse_penalty, tol=1e-10, solver="newton-cg").fit(
            x, y, weight
        )
        assert fit == pytest.approx([*model.intercept_, *model.coef_[0]], abs=1e-5)
    assert np.isnan(one_class).all()


def test_with_little_penalty_inference_is_close_to_walds(cases):
    rng = np.random.default_rng(1)
    x = np.column_stack([cases.fraction_solid, rng.normal(size=(len(cases), 2))])
    wald = sm.Logit(cases.high.to_numpy(float), sm.add_constant(x)).fit(disp=False)
    estimates, ps, _, _ = zip(
        *coefficient_inference(x, cases.high.to_numpy(), 1e6, np.eye(3), 2000), strict=True
    )
    bounds = np.array([[each.ci_low, each.ci_high] for each in estimates])
    assert (abs(bounds - wald.conf_int()[1:]) < 0.45 * wald.bse[1:, None]).all()
    assert ps == pytest.approx(wald.pvalues[1:], abs=0.04)
    assert ps[0] == 1 / 2001


def test_contrasts_are_the_change_in_log_odds_that_they_name(cases):
    inputs = [*PATTERNS, "sex", "stage"]
    model = Regression.fit(Design.of(cases, inputs), cases.high.to_numpy(), 1.0)
    rows = coefficient_rows(model, cases, ["acinar", "lepidic", "solid"], STATISTICS)
    rows = pd.DataFrame(rows).set_index(["term", "per"])

    def log_odds(acinar, solid, sex):
        case = dict(zip(inputs, [acinar, solid, 0.2, sex, 2], strict=True))
        return logit(model.probabilities(Design.of(case, inputs))).item()

    solid = rows.loc["fraction_solid", "10% of tumour, from acinar"]
    assert solid.value == pytest.approx(log_odds(0.4, 0.4, "male") - log_odds(0.5, 0.3, "male"))
    assert solid.odds_ratio_low < solid.odds_ratio == pytest.approx(np.exp(solid.value))
    male = log_odds(0.4, 0.4, "male") - log_odds(0.4, 0.4, "female")
    assert rows.value["sex_male", "against female"] == pytest.approx(male)
    per_deviation = rows.value["fraction_solid", "standard deviation"]
    assert per_deviation == pytest.approx(model.coefficients["fraction_solid"])
    assert rows.reason["stage", "standard deviation"] == "the same in every training case"


@pytest.mark.filterwarnings("error")
def test_without_inference_coefficients_keep_their_values_and_draw_nothing(cases):
    cases = cases[:30].assign(high=np.arange(30) < 2)  # so that a draw often has one class
    model = Regression.fit(Design.of(cases, ["fraction_solid", "sex"]), cases.high.to_numpy(), 1.0)
    tested = pd.DataFrame(coefficient_rows(model, cases, [], STATISTICS))
    for seed in range(20):
        statistics = StatisticsSettings(seed=seed, draws=200)
        rows = pd.DataFrame(coefficient_rows(model, cases, [], statistics, "too few"))
        assert rows.value.tolist() == pytest.approx(tested.value.tolist())
    assert list(rows) == list(tested) and set(rows.reason) == {"too few"}
    assert rows.filter(regex="^p$|p_holm|_low|_high").isna().all(axis=None)


def test_no_contrast_reaches_beyond_the_training_cases(cases):
    cases = cases.assign(fraction_lepidic=cases.fraction_lepidic * 1e-6, smoking="current")
    cases.loc[:2, "smoking"] = "never"
    model = Regression.fit(Design.of(cases, [*PATTERNS, "smoking"]), cases.high.to_numpy(), 1.0)
    rows = pd.DataFrame(coefficient_rows(model, cases, ["acinar", "lepidic", "solid"], STATISTICS))
    contrasts = rows[rows.per != "standard deviation"]
    assert contrasts.dropna(subset="value").term.tolist() == ["fraction_solid"]
    assert contrasts.reason.count() == len(contrasts) - 1


def test_calibration_equals_scikit_learns_curve(cases):
    observed, predicted = calibration_curve(cases.high, cases.model, n_bins=5, strategy="quantile")
    ours = pd.DataFrame(calibration_rows(cases, "model", 5))
    assert ours.value.tolist() == pytest.approx(observed)
    assert ours.predicted.tolist() == pytest.approx(predicted)


def test_the_triage_cut_comes_from_development_cases():
    development = pd.DataFrame({"model": [0.2, 0.4, 0.6, 0.8, 0.9], "high": True})
    tested = pd.DataFrame({"model": [0.1, 0.2, 0.3, 0.4, 0.7], "high": np.bool([0, 0, 1, 1, 0])})
    (row,) = triage_rows(tested, development, "model", [0.8])
    found = [row[key] for key in ("cut", "spared", "missed", "spared_share", "sensitivity")]
    assert found == [0.4, 3, 1, 0.6, 0.5]


def test_a_small_subgroup_is_null_with_a_reason(cases):
    settings = AnalysisSettings(calibration_bins=2, triage_sensitivities=[], min_cases_per_class=8)
    rows = pd.DataFrame(subgroup_rows(cases, "model", settings, STATISTICS)).set_index("group")
    men = cases[cases.sex == "male"]
    assert rows.value["male"] == pytest.approx(roc_auc_score(men.high, men.model))
    assert rows.reason.dropna().to_dict() == {"c": "under 8 cases of a class"}


def test_declared_categories_are_subgroups_but_for_their_rare_levels(cases):
    ancestry = np.resize(["east", "west", None], len(cases))
    ancestry[:2] = "island"
    cases = cases.assign(**{"origin.ancestry": ancestry, "origin.km": np.arange(len(cases))})
    settings = AnalysisSettings(calibration_bins=2, triage_sensitivities=[], min_cases_per_class=8)
    rows = pd.DataFrame(subgroup_rows(cases, "model", settings, STATISTICS))
    found = rows[rows.by.str.startswith("origin")].set_index("group").value.to_dict()
    groups = {level: cases[ancestry == level] for level in ("east", "west")}
    assert found == pytest.approx({k: roc_auc_score(g.high, g.model) for k, g in groups.items()})


def test_site_alone_predicts_only_where_sites_differ_and_were_seen(cases):
    def site_auc(tested, training):
        return next(site_auc_rows(tested, training, STATISTICS))["value"]

    telling = cases.assign(site=np.where(cases.model > 0.4, "rich", "poor"))
    expected = roc_auc_score(telling.high, telling.site == "rich")
    assert site_auc(telling.assign(tmb_train=False), telling) == pytest.approx(expected)
    own_sites = cases.assign(site=cases.index.astype(str))  # a memorised label would score 1
    assert site_auc(own_sites, own_sites) == 0.5
    assert site_auc(cases.assign(tmb_train=False, site="new"), cases) is None


def test_single_features_and_their_correlations(cases):
    cases = cases.assign(ws_s1=cases.model + cases.fraction_acinar, ws_s1_fold_0=cases.model)
    cases.loc[0, "smoking"] = "former"
    rows = pd.DataFrame(feature_auc_rows(cases, ["smoking", "stage", "ws_s1"], STATISTICS))
    aucs = rows.set_index("feature").value
    assert aucs["smoking_current"] == pytest.approx(
        roc_auc_score(cases.high, cases.smoking == "current")
    )
    assert aucs["ws_s1"] == pytest.approx(
        roc_auc_score(cases.high, cases.model + cases.fraction_acinar)
    )
    assert aucs[["stage", "smoking_former"]].isna().all()  # one case is no evidence
    pairs = pd.DataFrame(correlation_rows(cases)).set_index(["first", "second"]).value
    assert pairs[*PATTERNS[:2]] == pytest.approx(np.corrcoef(cases[PATTERNS].rank().T)[0, 1])
