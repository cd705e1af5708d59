import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_ind

from lungtmb.evaluation.characteristics import characteristic_rows


@pytest.fixture
def cases():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": np.where(np.arange(80) < 4, np.nan, rng.integers(40, 85, 80)),
            "sex": rng.choice(["male", "female"], 80),
            "stage": rng.integers(1, 5, 80).astype(float),
            "own.surgeon": ["Dr Only", *["staff"] * 79],
            "own.nothing": np.nan,
        }
    )


def described(cases):
    number = cases.index.to_series()
    groups = {"a": number < 40, "b": number >= 40, "few": number >= 77}
    rows = pd.DataFrame(characteristic_rows(cases, groups, ("a", "b"))).fillna({"level": ""})
    return rows.set_index(["characteristic", "level", "group"]).sort_index()


def test_quartiles_counts_and_gaps_are_each_groups_own(cases):
    rows = described(cases)
    age = rows.loc["age", "", "a"][["lower_quartile", "median", "upper_quartile"]]
    assert age.tolist() == np.percentile(cases.age[4:40], [25, 50, 75]).tolist()
    assert rows.loc["age", "unknown", "a"][["count", "share"]].tolist() == [4, 0.1]
    counts = rows.loc["stage", :, "b"]["count"]
    assert counts.tolist() == np.bincount(cases.stage[40:].astype(int))[1:].tolist()


def test_the_difference_is_cohens_d(cases):
    men = 1.0 * (cases.sex == "male")
    expected = ttest_ind(men[40:], men[:40]).statistic * np.sqrt(2 / 40)
    assert described(cases).difference["sex", "male", "a"] == pytest.approx(expected)


def test_no_row_describes_a_single_patient_by_name_or_group(cases):
    rows = described(cases).reset_index()
    assert set(rows.group) == {"a", "b"}
    assert set(rows.level[rows.characteristic == "own.surgeon"]) == {"staff", "rare values"}
