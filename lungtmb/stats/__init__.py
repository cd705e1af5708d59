"""Intervals, tests and agreement: arrays in, estimates out."""

from lungtmb.stats.agreement import consensus_share, fleiss_kappa
from lungtmb.stats.estimate import Estimate
from lungtmb.stats.roc import auc, one_vs_rest_aucs
from lungtmb.stats.scoring import average_precision, brier_score
from lungtmb.stats.settings import StatisticsSettings
from lungtmb.stats.significance import PairedTest, auc_permutation_p, holm, paired_auc_test
from lungtmb.stats.thresholds import (
    balanced_threshold,
    proportion,
    sensitivity_specificity,
    threshold_for_sensitivity,
)

__all__ = [
    "Estimate",
    "PairedTest",
    "StatisticsSettings",
    "auc",
    "auc_permutation_p",
    "average_precision",
    "balanced_threshold",
    "brier_score",
    "consensus_share",
    "fleiss_kappa",
    "holm",
    "one_vs_rest_aucs",
    "paired_auc_test",
    "proportion",
    "sensitivity_specificity",
    "threshold_for_sensitivity",
]
