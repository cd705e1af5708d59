"""Where a slide's tissue lies, and which class each part of it is."""

from dataclasses import dataclass

import numpy as np
import shapely

from lungtmb.synthetic.shapes import Points, Shapes, ripple, scatter, territories

REGION_WIDTH_UM = 180
MIN_REGIONS_ACROSS = 3  # small slides get small regions rather than few classes


@dataclass(frozen=True)
class Layout:
    """Regions that cover the tissue without overlap, in µm from the slide's top left corner."""

    size_um: Points
    regions: Shapes
    labels: list[str]


def plan_layout(rng: np.random.Generator, slide_um: int, shares: dict[str, float]) -> Layout:
    aspect = rng.uniform(1.04, 1.2) ** rng.choice([-1, 1])
    size_um = slide_um * rng.uniform(0.92, 1.08) * np.array([aspect, 1 / aspect])
    outline = _tissue_outline(rng, size_um)
    width_um = min(REGION_WIDTH_UM, np.sqrt(outline.area) / MIN_REGIONS_ACROSS)
    centres = scatter(rng, size_um, width_um)
    # Centres outside the tissue would leave slivers along its edge.
    centres = rng.permutation(centres[shapely.contains_xy(outline, *centres.T)])
    regions = ripple(rng, territories(centres, outline), 0.04 * width_um, 0.9 * width_um)
    return Layout(size_um, regions, _deal_labels(shapely.area(regions), shares))


def _tissue_outline(rng: np.random.Generator, size_um: Points) -> shapely.Polygon:
    """A lumpy rounded rectangle over about 70% of the slide."""
    angles = np.linspace(0, 2 * np.pi, 96, endpoint=False)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    lumps = sum(np.sin(count * angles + rng.uniform(0, 2 * np.pi)) for count in (2, 3, 5))
    radii = (0.435 + 0.01 * lumps) / np.linalg.norm(directions, ord=4, axis=1)
    return shapely.Polygon(size_um * (0.5 + radii[:, None] * directions))


def _deal_labels(areas: Points, shares: dict[str, float]) -> list[str]:
    """Lays regions and shares end to end; a region takes the class at its midpoint."""
    midpoints = (areas.cumsum() - areas / 2) / areas.sum()
    names = list(shares)
    return [names[index] for index in np.searchsorted(np.cumsum([*shares.values()]), midpoints)]
