"""Pattern fractions as a pathologist reports them."""

from collections import Counter
from collections.abc import Iterable, Mapping

from lungtmb.prediction.result import Fractions
from lungtmb.tmb.features import FRACTION_PREFIX, Features

STEP_PERCENT = 5


def pooled(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total = Counter[str]()
    for cells in counts:
        total.update(cells)  # unlike `+`, this keeps a class with no cells
    return dict(total)


def fractions_of(features: Features) -> Fractions | None:
    shares = {
        name.removeprefix(FRACTION_PREFIX): None if share is None else float(share)
        for name, share in features.items()
        if name.startswith(FRACTION_PREFIX)
    }
    return shares or None


def percent_steps(cells: Mapping[str, int]) -> dict[str, int]:
    """Multiples of 5 that add up to 100, by largest remainder. A tie goes to the larger class."""
    steps, whole = 100 // STEP_PERCENT, sum(cells.values())
    parts = {name: divmod(count * steps, whole) for name, count in cells.items()}
    spare = steps - sum(full for full, _ in parts.values())
    raised = sorted(cells, key=lambda name: (-parts[name][1], -cells[name]))[:spare]
    return {name: STEP_PERCENT * (full + (name in raised)) for name, (full, _) in parts.items()}
