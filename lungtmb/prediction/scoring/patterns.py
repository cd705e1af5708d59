"""Pattern fractions as a pathologist reports them."""

from collections.abc import Mapping

from lungtmb.prediction.result import Fractions
from lungtmb.scoring import Features
from lungtmb.tmb.blocks import Feature, Kind, of_kind

STEP_PERCENT = 5


def fractions_of(features: Features) -> Fractions | None:
    """The fractions among a case's features, by class."""
    return {
        Feature.of(name).name: features[name] for name in of_kind(Kind.FRACTION, features)
    } or None


def percent_steps(cells: Mapping[str, int]) -> dict[str, int]:
    """Multiples of 5 that add up to 100, by largest remainder. A tie goes to the larger class."""
    steps, whole = 100 // STEP_PERCENT, sum(cells.values())
    parts = {name: divmod(count * steps, whole) for name, count in cells.items()}
    spare = steps - sum(full for full, _ in parts.values())
    raised = sorted(cells, key=lambda name: (-parts[name][1], -cells[name]))[:spare]
    return {name: STEP_PERCENT * (full + (name in raised)) for name, (full, _) in parts.items()}
