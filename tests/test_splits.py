import numpy as np
import pandas as pd
import pytest

from lungtmb.cohort.splits import DEVELOPMENT_SPLITS, check_no_leak, split_cases
from lungtmb.errors import InputError, LeakError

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
        return split_cases(cases, annotated or {}, "own", settings)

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
    for column in ("held_out", "weak_fold", "stage_two_fold"):
        assert before[column].equals(after[column])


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
        (cohort(9, source="onw"), {}, "none has the source 'own'"),
    ],
)
def test_an_impossible_split_says_why(split, cases, changes, message):
    with pytest.raises(InputError, match=message):
        split(cases, **changes)


@pytest.mark.parametrize("development", DEVELOPMENT_SPLITS)
def test_a_test_case_in_development_is_a_leak(split, development):
    cases = split(cohort(100))
    check_no_leak(cases, NO_SLIDES)
    cases.loc[cases.tmb_test.idxmax(), development] = True
    with pytest.raises(LeakError, match=f"{development} and tmb_test share case_id"):
        check_no_leak(cases, NO_SLIDES)


def test_a_shared_slide_or_a_seen_site_is_a_leak(split):
    cases = split(cohort(100))
    trained, unseen = cases.tmb_train.idxmax(), cases.unseen_sites.idxmax()
    with pytest.raises(LeakError, match="share md5"):
        check_no_leak(
            cases, pd.DataFrame({"case_id": cases.case_id[[trained, unseen]], "md5": "a"})
        )
    cases.loc[trained, "site"] = cases.site[unseen]
    with pytest.raises(LeakError, match="unseen_sites share site"):
        check_no_leak(cases, NO_SLIDES)
