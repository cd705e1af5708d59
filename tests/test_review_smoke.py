"""The parameters of the smoke runs, and the text around the results."""

from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from lungtmb.pipeline.params import lookup, parse
from lungtmb.report.quoting import code
from lungtmb.review.review import Review
from lungtmb.review.routes import Side, smoke_params
from lungtmb.study.parameters import Parameters
from lungtmb.study.profiles import read_profile

SMOKE = read_profile(Path(__file__).parents[1], "smoke")
REAL = {
    "inputs.source": "ward",
    "inputs.tables": ["ward.xlsx"],
    "inputs.features": {"genes": {"file": "genes.csv", "columns": ["TP53"]}},
    "tables.unit": "per_megabase",
    "thresholds.primary": 10,
    "classes.names": ["tumor", "other"],
    "classes.tumor": ["tumor"],
    "classes.aliases": {},
    "features.spatial": {"enabled": False, "leukocytes": "other", "necrosis": None, "near_um": 50},
    "tables.target": "EGFR",
    "split.held_out_sites": ["North"],
    "stage_two.models.genetic": ["genes", "clinical"],
    "search.weak": [{"bag_tiles": 16}],
    "titration.shares": [0.5, 1],
}


@pytest.fixture
def side(profile):
    return lambda name, changes=None: Side(profile(name, changes).model_dump(mode="json"), SMOKE)


def test_a_real_study_at_full_size_becomes_the_smoke_study(side, profile):
    for params in smoke_params(side("paper", REAL), side("paper", REAL)):
        assert parse(Parameters, params) == profile("smoke")


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("train_weak.network.dropout", 0.4, [0.2, 0.4]),  # not the profile's
        ("thresholds.primary", 250, [323, 250]),
        ("train_weak.fit.learning_rate", 0.1, [0.005, 0.1]),  # the profile's, and free
        ("train_histology.replicas", 3, [2, 3]),  # affordable
        ("train_histology.replicas", 30, [2, 2]),
    ],
)
def test_a_changed_parameter_is_kept_where_a_runner_can_afford_it(side, key, value, expected):
    reduced = smoke_params(side("demo"), side("demo", {key: value}))
    assert [lookup(params, key) for params in reduced] == expected
    assert {lookup(params, "synthesize.cases") for params in reduced} == {SMOKE["synthesize.cases"]}


def test_a_base_of_an_earlier_release_gets_no_value_that_it_would_refuse(side):
    earlier = side("paper", REAL | {"tables.zero_is_unknown": True})
    for params in smoke_params(earlier, earlier):
        assert params["tables"]["zero_is_unknown"] is True


def test_users_text_stays_text_and_the_whole_fits_in_a_comment():
    hostile = "`` ` ```\n</details><img src=x>\n\n# [link](x) @someone\n````\n"
    review = Review("a" * 40, "b" * 40, stale=[hostile] * 9000, notes=[code(hostile)])
    review.tables = dict.fromkeys(["dvc params diff", "dvc metrics diff"], hostile * 9000)
    review.comparison = "| a | b |\n" * 9000
    html = MarkdownIt().render(review.markdown())
    assert not any(tag in html for tag in ("<img", "<a ", "<h1"))
    assert html.count("</details>") == 2
    assert len(review.markdown()) < 65_000
