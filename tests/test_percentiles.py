"""Thresholds that are percentiles of the development cases."""

import numpy as np
import pandas as pd
import pytest

from lungtmb.cohort.expectations import faults_of_thresholds
from lungtmb.cohort.settings import Thresholds
from lungtmb.cohort.target import read_targets, settled_targets
from lungtmb.errors import InputError
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.prediction import Predictor
from tests.studies import NO_SLIDES

RATES = pd.DataFrame({"burden": np.random.default_rng(0).lognormal(1.7, 0.9, 120).round(2)})


def settled(cases, primary, secondary="p50"):
    return settled_targets(None, Thresholds(primary=primary, secondary=secondary), cases)


@pytest.mark.parametrize("value", ["70%", "p0", "p0.7", "p100", "323", 0, -1, True, None])
def test_a_threshold_is_a_burden_or_a_percentile(profile, value):
    with pytest.raises(InputError, match=r"thresholds\.primary: expected .* such as p70"):
        profile("smoke", {"thresholds.primary": value})


def test_a_bound_keeps_its_rank():
    low, high = RATES.burden < 2, RATES.burden > 20
    bounds = pd.Series(np.select([low, high], ["<2", ">20"], None))
    censored = RATES.assign(burden=RATES.burden.mask(low | high), burden_bound=bounds)
    assert settled(censored, "p66.5")["primary"].threshold == np.percentile(RATES.burden, 66.5)


@pytest.mark.parametrize("burdens", [[0] * 9 + [5], [3] * 9 + [5], [np.nan]])
def test_a_percentile_that_divides_nothing_is_refused(burdens):
    with pytest.raises(InputError, match=r"thresholds\.primary: p70"):
        settled(pd.DataFrame({"burden": burdens}), "p70")


def test_a_number_beside_a_percentile_must_still_be_in_the_tables_unit():
    def faults(primary, secondary, cases=RATES):
        return list(faults_of_thresholds(cases, settled(cases, primary, secondary)))

    assert "thresholds.secondary: 200 is too far" in faults("p70", 200)[0]
    assert faults("p70", 6) == faults("p95", "p2") == faults(10, "p50") == []
    counts = pd.DataFrame({"burden": [100, 200, 323, 323], "counted_in_maf": True})
    assert faults("p70", 150, counts) == [] != faults(323, 150, counts)


@pytest.mark.slow
def test_one_number_from_the_development_cases_serves_the_whole_study(
    tmp_path, new_study, run_stages, capsys
):
    values = {"sex": "F", "stage": 1, "smoking": "never"}
    table = RATES.assign(case_id=[f"c{n}" for n in RATES.index], age=RATES.burden.round() % 50 + 40)
    table = table.assign(**values).rename(columns={"burden": "TMB"})
    table.loc[:9, "stage"] = np.nan  # these still count, as the networks learn from them
    table.to_csv(tmp_path / "t.csv", index=False)
    changes = NO_SLIDES | {
        **{"inputs.source": "ward", "inputs.tables": ["t.csv"], "tables.unit": "per_megabase"},
        **{"thresholds.primary": "p70", "thresholds.secondary": "p50", "statistics.draws": 50},
        **{"stage_two.select_features": False, "stage_two.nested.repeats": 1},
    }
    study = new_study(tmp_path, changes, [tmp_path / "t.csv"])
    run_stages(study)

    burden = table.set_index("case_id").TMB
    held_out = read_frame(study / "data/split/cases.csv").set_index("case_id").held_out
    primary, secondary = np.percentile(burden[~held_out], [70, 50])
    assert primary != np.percentile(burden, 70)
    assert f"primary threshold is {primary:g}" in capsys.readouterr().out
    assert read_json(study / "metrics/cohort.json")["thresholds"] == {
        "primary": {"value": primary, "percentile": 70},
        "secondary": {"value": secondary, "percentile": 50},
    }
    for name in ("predictions", "nested"):
        rows = read_frame(study / f"data/stage_two/{name}.csv")
        cuts = rows.threshold.map({"primary": primary, "secondary": secondary})
        assert rows.high.equals(rows.case_id.map(burden) >= cuts)
    predictor = Predictor(study / "data/model")
    assert predictor.model.description.targets["primary"].percentile == 70
    result = predictor.predict([], tmp_path / "out", age=60, **values)
    assert result.targets["primary"].threshold == primary
    words = f"{primary:g} mutations per megabase or more, is percentile 70"
    assert words in (study / "data/report/report.html").read_text()

    table.loc[table.case_id.map(held_out), "TMB"] *= 3
    table.to_csv(tmp_path / "t.csv", index=False)
    run_stages(study, "inventory", "cohort", "split")
    assert read_targets(study / "data/split")["primary"].threshold == primary
