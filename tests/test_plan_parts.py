"""Parts of `lungtmb plan` that need no trial of a network."""

from pathlib import Path

import pytest

from lungtmb.pipeline.deferring import deferring
from lungtmb.pipeline.params import PARAMS_FILE, parse, read_yaml
from lungtmb.planning.plan import FIRST_STAGES, NETWORK_STAGES
from lungtmb.planning.slides import size_up, split_rows
from lungtmb.slides.reading.reader import slide_file
from lungtmb.slides.tiles import survey_slide
from lungtmb.study.parameters import Parameters
from tests.studies import stages_of


def test_the_plan_knows_every_stage_that_can_be_long():
    stages = list(stages_of(Path(__file__).parents[1]))
    assert stages[: stages.index("tiles")] == list(FIRST_STAGES)
    assert {*stages[stages.index("tiles") + 1 : stages.index("features")]} <= {*NETWORK_STAGES}
    assert {*NETWORK_STAGES, *NETWORK_STAGES.values()} <= {*stages}


@pytest.mark.slow
def test_the_tissue_of_checksummed_slides_is_kept(tmp_path, new_study, run_stages, monkeypatch):
    sizes = {"synthesize.cases": 12, "synthesize.annotated_cases": 2, "inputs.annotations": None}
    study = new_study(tmp_path, sizes)
    run_stages(study, *stages_of(study, last="split"))
    monkeypatch.chdir(study)
    monkeypatch.setenv("DVC_ROOT", str(study))
    inputs, rows = Path("data/synthesize"), split_rows("slides")
    unread, *others = rows.itertuples()
    (inputs / unread.path).touch()  # its checksum is then forgotten

    sized = size_up(parse(Parameters, read_yaml(PARAMS_FILE)))
    assert sized.seen.all() and not sized.stored.any()
    assert len(list(Path("local/work").glob("tiles/*/survey.json"))) == len(others) > 0
    with deferring():
        kept = [survey_slide(slide_file(row, inputs)).tissue_patches for row in others]
    assert kept == sized.tissue_patches[rows.slide_id[1:]].tolist()
