"""Counts the cases and slides in each split, and the exclusions for each reason."""

import pandas as pd

from lungtmb.cohort.splits import DEVELOPMENT_SPLITS, TEST_SPLITS
from lungtmb.pipeline.frames import read_frame
from lungtmb.pipeline.stage import Stage, run_stage


def evaluate_cohort(stage: Stage) -> None:
    cases = read_frame(stage.output_of("split") / "cases.csv")
    slides = read_frame(stage.output_of("cohort") / "slides.csv")
    # A slide of an excluded case is excluded for the same reason.
    slides["excluded"] = slides.excluded.fillna(
        slides.case_id.map(cases.set_index("case_id").excluded)
    )
    in_use = slides[slides.excluded.isna()]
    annotated = in_use[
        in_use.slide_id.isin(read_frame(stage.output_of("cohort") / "annotations.csv").slide_id)
    ]

    def sizes(members: pd.DataFrame, among: pd.DataFrame) -> dict[str, int]:
        return {"cases": len(members), "slides": int(among.case_id.isin(members.case_id).sum())}

    splits = {
        name: sizes(cases[cases[name]], annotated if name.startswith("histo") else in_use)
        for name in DEVELOPMENT_SPLITS + TEST_SPLITS
    }
    by_source = cases[cases.histo_test].groupby("source")
    stage.write_metrics(
        {
            "found": {"cases": len(cases), "slides": len(slides)},
            "usable_for_tmb": sizes(cases[cases.tmb_train | cases.tmb_test], in_use),
            "splits": splits,
            "histo_test_by_source": {name: sizes(group, annotated) for name, group in by_source},
            "exclusions": {"cases": tally(cases.excluded), "slides": tally(slides.excluded)},
            "unscored": tally(read_frame(stage.output_of("features") / "cases.csv").unscored),
        }
    )


def tally(reasons: pd.Series) -> dict[str, int]:
    return dict(reasons.value_counts().sort_index().to_dict())


if __name__ == "__main__":
    run_stage(evaluate_cohort)
