"""Intervals, tests and agreement: arrays in, estimates out."""

import lazy_loader

# Resolved on first use, so that reading the settings does not import SciPy.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "agreement": ["consensus_share", "fleiss_kappa"],
        "estimate": ["Estimate", "StatisticsSettings"],
        "roc": ["auc", "one_vs_rest_aucs"],
        "significance": [
            "PairedTest",
            "auc_permutation_p",
            "auc_permutation_test",
            "holm",
            "paired_auc_test",
        ],
        "scores": [
            "average_precision",
            "brier_score",
            "balanced_threshold",
            "calibration_intercept",
            "calibration_slope",
            "net_benefits",
            "proportion",
            "rank_correlation",
            "sensitivity_specificity",
            "threshold_for_sensitivity",
        ],
    },
)
