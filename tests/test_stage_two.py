import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.feature_selection import RFE
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from lungtmb.models.interface import Findings, PatternMap
from lungtmb.scoring import Refusal, case_features
from lungtmb.tmb.blocks import Available, Unavailable
from lungtmb.tmb.model import score_case
from lungtmb.tmb.regression import Design, Regression, solve, solve_quickly
from lungtmb.tmb.selection import CrossValidation, best_penalty
from lungtmb.tmb.settings import FeatureSettings, StageTwoSettings
from lungtmb.tmb.training import fit_stage_two

CLINICAL = ["age", "sex", "stage", "smoking"]
BLOCKS = {
    "clinical": Available(CLINICAL),
    "ws_s1": Available(["ws_s1"]),
    "patterns": Unavailable("nothing is annotated"),
}
SETTINGS = StageTwoSettings(
    inverse_penalties=[0.01, 1],
    select_features=False,
    models={"clinical": ["clinical"], "ws_tmb": ["ws_s1", "clinical"], "histology": ["patterns"]},
)


@pytest.fixture
def cases():
    rng, count = np.random.default_rng(0), 200
    signal = rng.normal(size=count)
    frame = pd.DataFrame(
        {
            "age": rng.normal(65, 10, count),
            "sex": rng.choice(["female", "male"], count),
            "stage": rng.integers(1, 5, count),
            "smoking": rng.choice(
                ["never", "current", "former_over_15y", "former_within_15y"], count
            ),
            "ws_s1_fold_0": signal + 1,
            "ws_s1_fold_1": 3 * signal,
            "tmb_train": np.arange(count) < 150,
            "tmb_test": np.arange(count) >= 150,
            "stage_two_fold": np.arange(count) % 5,
        }
    )
    chance = expit(signal + 1.5 * frame.smoking.isin(["current", "former_within_15y"]) - 1.5)
    return frame.assign(
        ws_s1=frame.ws_s1_fold_0.where(frame.tmb_train), high=rng.random(count) < chance
    )


def reference_model():
    return make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10, max_iter=1000))


def one_hot(cases):
    coded = pd.get_dummies(cases[[*CLINICAL, "ws_s1_fold_0"]], dtype=float)
    return coded.drop(columns=["sex_female", "smoking_never"])


def test_the_regression_equals_a_scikit_learn_pipeline(cases):
    design = Design.of(cases, [*CLINICAL, "ws_s1_fold_0"])
    ours = Regression.fit(design, cases.high.to_numpy(), 1.0)
    theirs = reference_model().fit(one_hot(cases), cases.high)
    expected = dict(zip(one_hot(cases), theirs[-1].coef_[0], strict=True))
    assert ours.coefficients == pytest.approx(expected, abs=1e-5)
    assert ours.probabilities(design) == pytest.approx(
        theirs.predict_proba(one_hot(cases))[:, 1], abs=1e-5
    )


@pytest.mark.filterwarnings("ignore")  # scikit-learn's, of a problem that is next to singular
@pytest.mark.parametrize("inverse_penalty", [1e-4, 1, 1e3, 1e12, 1e30])
def test_the_quick_solver_gives_scikit_learns_probabilities(inverse_penalty):
    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.ones(4), 80)  # which sum to one, so only the penalty settles them
    values = StandardScaler().fit_transform(shares[:, [0, 0, 1, 2, 3]])  # one of them twice
    labels = rng.random(80) < expit(values[:, 0])
    quick, exact = (each(values, labels, inverse_penalty) for each in (solve_quickly, solve))
    assert expit(quick[0] + values @ quick[1:]) == pytest.approx(
        expit(exact[0] + values @ exact[1:]), abs=1e-6
    )


class AtPrevalence(ClassifierMixin, BaseEstimator):
    """Moves a fitted model's odds from its training cases' prevalence to a given one."""

    def __init__(self, model, prevalence):
        self.model, self.prevalence = model, prevalence

    def fit(self, x, y):
        self.fitted_, self.classes_ = clone(self.model).fit(x, y), np.unique(y)
        self.shift_ = logit(self.prevalence) - logit(np.mean(y))
        return self

    def predict(self, x):
        return self.predict_proba(x).argmax(axis=1)

    def predict_proba(self, x):
        high = expit(self.fitted_.decision_function(x) + self.shift_)
        return np.column_stack([1 - high, high])


def test_the_penalty_is_that_of_a_grid_search(cases):
    grid, folds = [0.01, 0.03, 0.1, 0.3, 1.0, 3.0], cases.stage_two_fold.to_numpy()
    search = GridSearchCV(
        AtPrevalence(reference_model(), cases.high.mean()),
        {"model__logisticregression__C": grid},
        scoring="neg_log_loss",
        cv=PredefinedSplit(folds),
    ).fit(one_hot(cases), cases.high)
    design = Design.of(cases, [*CLINICAL, "ws_s1_fold_0"])
    chosen = best_penalty(design, cases.high.to_numpy(), folds, grid)
    assert [chosen] == list(search.best_params_.values())
    assert grid[0] < chosen < grid[-1]


def test_a_useless_model_cross_validates_to_chance():
    rng, aucs = np.random.default_rng(0), []
    for _ in range(25):
        design, labels = Design(["noise"], rng.normal(size=(240, 1))), rng.random(240) < 0.3
        validation = CrossValidation(design, labels, rng.integers(10, size=240), 0.01)
        aucs.append(roc_auc_score(labels, validation.probabilities()))
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.05)


def test_ws_s1_alone_keeps_the_networks_ranking_even_if_it_is_wrong(cases):
    settings = SETTINGS.model_copy(update={"models": {"ws_s1": ["ws_s1"]}})
    for high in (cases.high, ~cases.high):
        ours = fit_stage_two(cases, high, BLOCKS, settings).probabilities.ws_s1
        for part in (cases.tmb_train, cases.tmb_test):
            assert ours[part].rank().equals(cases.ws_s1_fold_0[part].rank())


def test_selection_equals_recursive_elimination_inside_each_fold(cases):
    noise = np.random.default_rng(2).normal(size=(len(cases), 4))
    x, folds = np.column_stack([noise, cases.ws_s1_fold_0]), cases.stage_two_fold.to_numpy()
    eliminating = make_pipeline(StandardScaler(), RFE(LogisticRegression(tol=1e-10)))
    eliminating = AtPrevalence(eliminating, cases.high.mean())

    def search(rows):
        grid, split = (
            {"model__rfe__n_features_to_select": range(1, 6)},
            PredefinedSplit(folds[rows]),
        )
        chooser = GridSearchCV(eliminating, grid, scoring="neg_log_loss", cv=split)
        return chooser.fit(x[rows], cases.high[rows])

    design = Design(list("abcde"), x)
    ours = CrossValidation(design, cases.high.to_numpy(), folds, 1.0, drops_inputs=True)
    kept = search(folds >= 0).best_estimator_.fitted_[-1].support_
    assert ours.regression().inputs == list(np.array(design.columns)[kept])
    assert "e" in ours.regression().inputs != design.columns
    expected = search(folds != 2).predict_proba(x[folds == 2])[:, 1]
    assert ours.probabilities()[folds == 2] == pytest.approx(expected, abs=1e-5)


def test_the_selected_model_draws_on_the_blocks_that_the_study_has(cases):
    settings = SETTINGS.model_copy(update={"select_features": True})
    models = fit_stage_two(cases, cases.high, BLOCKS, settings).models
    assert {"ws_s1", "smoking"} <= set(models["selected"].regression.inputs)
    assert len(models["selected"].regression.inputs) < len(models["ws_tmb"].regression.inputs) == 5


def test_an_untimed_former_smoker_is_a_mixture_of_the_timed_ones(cases):
    model = Regression.fit(Design.of(cases, ["smoking"]), cases.high.to_numpy(), 1.0)
    levels = pd.DataFrame({"smoking": ["former_over_15y", "former_within_15y", "former"]})
    probabilities = model.probabilities(Design.of(levels, ["smoking"]))
    over, within, untimed = np.log(probabilities / (1 - probabilities))
    share = cases.smoking[cases.smoking.str.startswith("former")].eq("former_over_15y").mean()
    assert within - over > 0.5
    assert untimed == pytest.approx(share * over + (1 - share) * within)


def test_former_smokers_merge_where_training_has_no_times(cases):
    cases["smoking"] = cases.smoking.str.replace("_.*", "", regex=True)
    model = Regression.fit(Design.of(cases, ["smoking"]), cases.high.to_numpy(), 1.0)
    levels = pd.DataFrame({"smoking": ["former_over_15y", "former_within_15y", "former", "never"]})
    assert list(model.coefficients) == ["smoking_current", "smoking_former"]
    assert len(set(model.probabilities(Design.of(levels, ["smoking"])))) == 2


def test_a_test_case_is_scored_with_the_final_network(cases):
    cases = cases.fillna({"ws_s1": -cases.ws_s1_fold_1})
    result = fit_stage_two(cases, cases.high, BLOCKS, SETTINGS)
    model, tested = result.models["ws_tmb"].regression, cases[cases.tmb_test]
    expected = model.probabilities(Design.of(tested, model.inputs))
    assert result.probabilities.ws_tmb[tested.index].tolist() == pytest.approx(expected)


def test_a_case_that_lacks_embeddings_is_still_scored_with_the_final_ws_s1(cases):
    cases = cases.fillna({"ws_s1": -cases.ws_s1_fold_1})
    lacking = cases.assign(embeddings=np.nan, embeddings_fold_0=np.nan, embeddings_fold_1=np.nan)
    usual, ours = (fit_stage_two(each, cases.high, BLOCKS, SETTINGS) for each in (cases, lacking))
    assert ours.probabilities.equals(usual.probabilities)


def test_without_a_final_network_it_gets_the_mean_probability_of_the_folds(cases):
    result = fit_stage_two(cases, cases.high, BLOCKS, SETTINGS)
    model, tested = result.models["ws_tmb"].regression, cases[cases.tmb_test]
    by_fold = [
        model.probabilities(Design.of(tested.assign(ws_s1=tested[fold]), model.inputs))
        for fold in ("ws_s1_fold_0", "ws_s1_fold_1")
    ]
    assert result.probabilities.ws_tmb[tested.index].tolist() == pytest.approx(np.mean(by_fold, 0))
    assert result.not_run == {"histology": "nothing is annotated"}


def test_training_cases_get_cross_validated_predictions(cases):
    settings = SETTINGS.model_copy(update={"inverse_penalties": [1.0]})
    ours = fit_stage_two(cases, cases.high, BLOCKS, settings).probabilities.ws_tmb[:150]
    split = PredefinedSplit(cases.stage_two_fold[:150])
    model = AtPrevalence(reference_model(), cases.high[:150].mean())
    expected = cross_val_predict(
        model, one_hot(cases)[:150], cases.high[:150], cv=split, method="predict_proba"
    )
    assert ours.tolist() == pytest.approx(expected[:, 1], abs=1e-5)


def test_a_missing_input_is_never_invented(cases):
    models = fit_stage_two(cases, cases.high, BLOCKS, SETTINGS).models
    case = cases.iloc[-1].to_dict()
    assert set(score_case(case, models)) == {"clinical", "ws_tmb"}
    assert set(score_case({name: case[name] for name in CLINICAL}, models)) == {"clinical"}
    assert score_case(case | {"smoking": None}, models) == {}
    with pytest.raises(ValueError, match="smoking must be one of"):
        score_case(case | {"smoking": "Current"}, models)


def test_too_few_cases_of_a_class_is_a_reason_not_to_run(cases):
    result = fit_stage_two(cases, pd.Series(cases.index < 2), BLOCKS, SETTINGS)
    assert result.not_run["clinical"] == "too few training cases: 2 high of 150"
    assert result.probabilities.empty


LIMITS = FeatureSettings(min_tissue_mm2=0.01, min_tumor_mm2=0.001)


def found(patches, logits):
    return [Findings(maps=[PatternMap(None, patches, [])]), Findings(logits={"ws_s1": logits})]


def test_patterns_are_shares_of_tumour_and_the_rest_shares_of_tissue(profile):
    patches = {"acinar": 30, "solid": 90, "lepidic": 0, "necrosis": 20, "other": 60}
    features = case_features(
        1.0, [None], found(patches, [0.5, 0.7]), profile("smoke").classes, LIMITS
    )
    assert {name: value for name, value in features.items() if value is not None} == {
        "ws_s1_fold_0": 0.5,
        "ws_s1": 0.7,
        "fraction_acinar": 0.25,
        "fraction_solid": 0.75,
        "fraction_lepidic": 0,
        "fraction_necrosis": 0.1,
        "fraction_other": 0.3,
    }
    assert features["fraction_cribriform"] is None


@pytest.mark.parametrize(
    ("tissue_mm2", "solid_patches", "logits", "reason"),
    [
        (0.005, 50, [0.5], "too little tissue"),
        (1.0, 50, [], "too little tissue"),
        (1.0, 15, [0.5], "too little tumour"),
    ],
)
def test_a_case_without_enough_to_see_gets_no_image_features(
    profile, tissue_mm2, solid_patches, logits, reason
):
    patches, classes = {"solid": solid_patches, "other": 9}, profile("smoke").classes
    assert case_features(tissue_mm2, [None], found(patches, logits), classes, LIMITS) == Refusal(
        reason
    )
