"""Runs the whole study on the synthetic cohort with mutation counts shuffled among the cases.

Every model should stay at chance. Prints JSON as the last line.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from studies import new_study, reproduce

from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.params import read_yaml
from lungtmb.synthetic.generate import write_cohort
from lungtmb.synthetic.settings import SyntheticSettings

SOURCE = "synthetic_shuffled"


def run_study(study: Path, profile: str, shuffles: int) -> dict[str, object]:
    inputs = new_study(study, {"inputs.source": SOURCE}, profile)
    write_cohort(inputs, SyntheticSettings(**read_yaml(study / "params.yaml")["synthesize"]))
    listing = pd.read_csv(inputs / "slide_list.csv").replace({"source": {"synthetic": SOURCE}})
    listing.to_csv(inputs / "slide_list.csv", index=False)
    table = pd.read_csv(inputs / "clinical.csv", dtype=str)
    counted, rng, rows = table.mutation_count.notna(), np.random.default_rng(0), []
    for _ in range(shuffles):
        table.loc[counted, "mutation_count"] = rng.permutation(table.mutation_count[counted])
        table.to_csv(inputs / "clinical.csv", index=False)
        reproduce(study, "evaluate_tmb")
        metrics = read_json(study / "metrics/tmb.json")
        rows += [
            {"model": model, "subset": subset, **metrics[threshold][model][subset]["auc"]}
            for threshold, fitted in read_json(study / "data/stage_two/models.json").items()
            for model in fitted["models"]
            for subset in ("development", "test")
        ]
    aucs = pd.DataFrame(rows)
    means = aucs.pivot_table("value", "model", "subset").round(3)
    return {
        "mean_auc": means.to_dict(),
        "intervals": aucs.groupby("subset").size().to_dict(),
        "intervals_above_chance": (aucs.ci_low > 0.5).groupby(aucs.subset).sum().to_dict(),
        "intervals_below_chance": (aucs.ci_high < 0.5).groupby(aucs.subset).sum().to_dict(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", default="demo")
    parser.add_argument("--shuffles", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(run_study(Path(scratch), arguments.profile, arguments.shuffles)))
