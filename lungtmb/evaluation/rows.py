"""Estimates as rows of a table."""

from lungtmb.stats.estimate import Estimate

Row = dict[str, object]


def estimate_columns(estimate: Estimate) -> Row:
    names = ("value", "ci_low", "ci_high", "reason", "degenerate_draws")
    return {name: getattr(estimate, name) for name in names}
