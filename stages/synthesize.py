"""Writes the synthetic cohort, which later stages read as they would a user's files."""

from lungtmb.pipeline.locations import SYNTHETIC
from lungtmb.pipeline.stage import NotRun, Stage, run_stage


def synthesize(stage: Stage) -> None:
    if stage.source != SYNTHETIC:
        raise NotRun("the study has inputs of its own")

    from lungtmb.synthetic.generate import write_cohort
    from lungtmb.synthetic.settings import SyntheticSettings

    write_cohort(stage.folder, stage.settings("synthesize", SyntheticSettings))


if __name__ == "__main__":
    run_stage(synthesize)
