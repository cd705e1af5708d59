import numpy as np
import pandas as pd
import pytest

from lungtmb.cohort.expectations import split_suites
from lungtmb.cohort.gate import enforce
from lungtmb.cohort.splits import DEVELOPMENT_SPLITS, split_cases
from lungtmb.cohort.target import Target
from lungtmb.errors import InputError

NO_SLIDES = pd.DataFrame({"case_id": [], "md5": []}, dtype="str")


def cohort(count, sites=40, **columns):
    rng = np.random.default_rng(0)
    standard = {
        "case_id": [f"c{number}" for number in range(count)],
        "site": [f"s{number % sites}" for number in range(count)],
        "source": "own",
        "split": None,
        "excluded": None,
        "age": 60.0,
        "sex": "male",
        "stage": 1,
        "smoking": "never",
        "burden": rng.integers(1, 600, count).astype(float),
    }
    return pd.DataFrame(standard | columns)


@pytest.fixture
def split(profile):
    def run(cases, annotated=None, **changes):
        settings = profile("paper").split.model_copy(update=changes)
        return split_cases(cases, annotated or {}, "own", settings, Target(323))

    return run


def test_shares_are_as_asked(split):
    cases = split(cohort(8000, sites=400))
    assert cases.held_out.mean() == pytest.approx(0.4, abs=0.04)
    assert cases.unseen_sites.mean() == pytest.approx(0.2, abs=0.05)
    assert (cases.tmb_train == ~cases.tmb_test).all()
    assert cases.weak_fold.value_counts(normalize=True).tolist() == pytest.approx(
        [0.2] * 5, abs=0.02
    )
    assert split(cohort(3000, site=None)).held_out.mean() == pytest.approx(0.4, abs=0.03)


def test_new_cases_annotations_and_labels_move_no_case(split):
    before = split(cohort(100))
    grown = cohort(300).assign(burden=5.0).sample(frac=1, random_state=0)
    after = split(grown, {f"c{number}": {"solid"} for number in range(0, 300, 3)}).loc[before.index]
    for column in ("held_out", "stage_two_fold"):
        assert before[column].equals(after[column])


def test_the_networks_folds_keep_sites_whole_and_owe_nothing_to_held_out_cases(split):
    sites = [f"s{int(number**0.6)}" for number in range(400)]  # of uneven sizes
    cases = split(cohort(400, site=sites))
    training = cases[cases.ws_train]
    assert (training.groupby("site").weak_fold.nunique() == 1).all()
    assert training.weak_fold.value_counts().min() > 0.9 * len(training) / 5
    alone = split(cohort(400, site=sites)[~cases.held_out].sample(frac=1, random_state=0))
    assert alone.weak_fold.sort_index().equals(training.weak_fold)


@pytest.mark.parametrize(
    "columns",
    [
        {"site": None},
        {"site": [f"s{number % 3}" for number in range(200)]},
        {"site": [f"s{max(number - 150, 0)}" for number in range(200)]},
        {"burden": [500.0 if number % 5 == 0 else 5.0 for number in range(200)], "sites": 5},
    ],
    ids=["no sites", "few sites", "one huge site", "a class at one site"],
)
def test_the_networks_folds_are_by_case_where_sites_will_not_do(split, columns):
    cases = split(cohort(200, **columns).assign(split="development"))
    by_fold = (cases.burden >= 323).groupby(cases.weak_fold).agg(["size", "sum"])
    assert by_fold["size"].tolist() == [40] * 5
    assert np.ptp(by_fold["sum"]) <= 1


def test_each_case_lands_where_its_data_allow(split):
    cases = cohort(8, split=["development"] * 4 + ["held_out"] * 4)
    cases.loc[[1, 5], "smoking"] = None
    cases.loc[[2, 6], "burden"] = None
    cases = split(cases, {"c3": {"solid"}, "c7": {"solid"}})
    members = {
        name: cases.index[cases[name]].tolist()
        for name in ("tmb_train", "ws_train", "histo_train", "tmb_test", "histo_test")
    }
    assert members == {
        "tmb_train": [0, 3],
        "ws_train": [0, 1, 3],
        "histo_train": [3],
        "tmb_test": [4],
        "histo_test": [7],
    }
    assert cases.excluded.dropna().to_dict() == {
        2: "no TMB value",
        5: "incomplete clinical data",
        6: "no TMB value",
    }


def test_a_cohort_without_clinical_data_keeps_its_cases(split):
    cases = split(cohort(50, smoking=None))
    assert (cases.tmb_train | cases.tmb_test).all()


def test_a_group_of_sites_and_an_external_source_are_held_out_whole(split):
    cases = cohort(200, sites=5, source=["own"] * 190 + ["elsewhere"] * 10)
    cases.loc[190:, "site"] = None
    cases = split(cases, held_out_sites=["s1"], site_groups={"pair": ["s1", "s2"]})
    expected = cases.index.isin(range(190, 200)) | (cases.index % 5).isin([1, 2])
    assert (cases.unseen_sites == expected).all()


def test_calibration_covers_the_classes_without_taking_one_from_training(split):
    annotated = {f"c{number}": {"other"} for number in range(20)}
    annotated |= {"c1": {"solid"}, "c2": {"solid"}, "c3": {"acinar"}, "c4": {"acinar"}}
    annotated["c5"] = {"lepidic", "other", "solid", "acinar"}
    cases = split(cohort(20, split="development"), annotated, calibration_share=0.15)
    chosen = [annotated[case] for case in cases.case_id[cases.histo_calibration]]
    assert sorted(map(sorted, chosen)) == [["acinar"], ["other"], ["solid"]]


@pytest.mark.parametrize(
    ("cases", "changes", "message"),
    [
        (cohort(9), {"held_out_sites": ["s99"]}, "no case comes from s99"),
        (cohort(9, sites=1), {"held_out_sites": ["s0"]}, "Every case is held out"),
        (cohort(9, source="onw"), {}, "none has the source 'own'.*train on: onw"),
        (cohort(9, burden=None), {}, "a value for TMB"),
        (cohort(9, burden=5.0), {}, "No development case is TMB-high"),
        (cohort(2, site=["St Mary", "st. mary"]), {}, "'st. mary' looks like 'St Mary'"),
        (cohort(2, site=["05", "5"]), {}, "'5' looks like '05'"),
    ],
)
def test_an_impossible_split_says_why(split, cases, changes, message):
    with pytest.raises(InputError, match=message):
        split(cases, **changes)


def test_sites_that_look_alike_may_be_joined_and_numbered_ones_stay_apart(split):
    cases = cohort(8, site=["Nord", "NORD", "1.1", "11"] * 2, split="development")
    sites = split(cases, site_groups={"nord": ["Nord", "NORD"]}).site
    assert set(sites) == {"nord", "1.1", "11"}


@pytest.fixture
def check(tmp_path):
    return lambda cases, slides=NO_SLIDES, annotated=None: enforce(
        split_suites(cases, slides, annotated or {}, Target(323)), tmp_path / "docs"
    )


@pytest.mark.slow
def test_a_test_case_in_development_is_a_leak(split, check):
    cases = split(cohort(100))
    check(cases)
    leaked = cases.tmb_test.idxmax()
    cases.loc[leaked, DEVELOPMENT_SPLITS] = True
    with pytest.raises(InputError) as raised:
        check(cases)
    for development in DEVELOPMENT_SPLITS:
        assert f"{development} and tmb_test share their case_id\n  c{leaked}\n" in str(raised.value)


@pytest.mark.slow
def test_a_shared_slide_or_a_seen_site_is_a_leak(split, check):
    cases = split(cohort(100))
    trained, unseen = cases.tmb_train.idxmax(), cases.unseen_sites.idxmax()
    with pytest.raises(InputError, match="share their md5"):
        check(cases, pd.DataFrame({"case_id": cases.case_id[[trained, unseen]], "md5": "a"}))
    cases.loc[trained, "site"] = cases.site[unseen]
    with pytest.raises(InputError, match="unseen_sites share their site"):
        check(cases)


def test_a_split_with_too_few_of_a_class_is_named(split, check, capsys):
    cases = cohort(40, split=["development", "held_out"] * 20, burden=[500.0] * 22 + [9.0] * 18)
    annotated = {"c0": {"solid"}, "c2": {"solid"}, "c1": {"solid"}}
    check(split(cases, annotated), annotated=annotated)
    warned = capsys.readouterr().out
    assert "histo_test, solid: 1" in warned
    assert "tmb_train" not in warned
    check(split(cohort(100, site=None)))
    assert capsys.readouterr().out == ""  # no unseen site is no shortage
    assert "histo_train" not in warned


def test_another_target_needs_its_own_value_and_no_burden(profile):
    cases = cohort(3, split="development", target=[1, 0, None]).drop(columns="burden")
    result = split_cases(cases, {}, "own", profile("paper").split, Target(column="EGFR"))
    assert result.ws_train.tolist() == result.tmb_train.tolist() == [True, True, False]
    assert result.excluded[2] == "no EGFR value"
