"""How often the 95% intervals of nested cross-validation hold the mean over simulated cohorts.

A cohort has 280 cases at 20 sites of uneven size, which shift both features and outcome.
The baseline has six features and the model six more. Prints a Markdown table.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

from lungtmb.evaluation.nested import nested_metrics
from lungtmb.tmb.nested import nested_predictions, outer_folds
from lungtmb.tmb.settings import NestedSettings, StageTwoSettings

CASES, SITES = 280, 20
FEATURES = [f"x{number}" for number in range(12)]
INPUTS = {"clinical": FEATURES[:6], "model": FEATURES}
MODELS = {name: {"regression": {"inputs": inputs}} for name, inputs in INPUTS.items()}
# Log odds for one of the baseline's features, and for one of the model's own.
SIGNALS = {"None": (0, 0), "In the baseline": (0.6, 0), "In both": (0.6, 0.6)}
SETTINGS = StageTwoSettings(
    inverse_penalties=[0.1],  # with one, no time goes on inner folds
    models={"clinical": ["clinical"]},
    select_features=False,
    nested=NestedSettings(repeats=3),
)


def draw_cohort(rng: np.random.Generator, signal: tuple[float, float]) -> pd.DataFrame:
    site = rng.choice(SITES, CASES, p=rng.dirichlet(np.ones(SITES)))
    x = rng.normal(size=(CASES, 12)) + rng.normal(0, 0.4, (SITES, 12))[site]
    log_odds = x[:, [0, 6]] @ signal + rng.normal(-1, 0.4, SITES)[site]
    return pd.DataFrame(x, columns=FEATURES).assign(
        case_id=range(CASES),
        site=site,
        high=rng.random(CASES) < expit(log_odds),
        tmb_train=True,
        ws_train=True,
        tmb_test=False,
        weak_fold=np.nan,
        histo_train=False,
        histo_calibration=False,
    )


def cross_validated(cases: pd.DataFrame) -> dict:
    dealt = pd.concat(outer_folds(cases, SETTINGS.nested)).drop(columns="high")
    return nested_metrics(nested_predictions(cases, dealt, INPUTS, SETTINGS), MODELS)


def coverage(estimates: list[dict[str, float]]) -> str:
    frame = pd.DataFrame(estimates)
    mean = frame.value.mean()
    return f"{mean:z.3f} | {((frame.ci_low <= mean) & (mean <= frame.ci_high)).mean():.0%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=200)
    cohorts, rng = parser.parse_args().cohorts, np.random.default_rng(1)
    print("| Signal | Mean AUC | Held | Mean difference | Held |\n|---|---|---|---|---|")
    for name, signal in SIGNALS.items():
        results = [cross_validated(draw_cohort(rng, signal)) for _ in range(cohorts)]
        aucs = [each["models"]["model"]["auc"] for each in results]
        gains = [each["paired"]["model_vs_clinical"]["auc_difference"] for each in results]
        print(f"| {name} | {coverage(aucs)} | {coverage(gains)} |", flush=True)
