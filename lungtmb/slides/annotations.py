"""Reads outlines from GeoJSON, as QuPath writes it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import shapely
from shapely.errors import ShapelyError
from shapely.geometry import shape

from lungtmb.errors import InputError


@dataclass(frozen=True)
class Region:
    """An outline in the pixels of the slide file's finest level, with its class as written."""

    label: str | None
    geometry: shapely.Geometry


def read_annotations(path: str | Path) -> list[Region]:
    """The file's areas. Points and lines enclose nothing and are left out."""
    path = Path(path)
    try:
        regions = [_region(feature) for feature in _features(json.loads(path.read_bytes()))]
    except (OSError, ValueError, KeyError, TypeError, AttributeError, ShapelyError) as error:
        raise InputError(f"{path.name}: not readable as GeoJSON ({error})") from error
    return [region for region in regions if region.geometry.area > 0]


def _features(content: Any) -> list[dict[str, Any]]:
    items = content if isinstance(content, list) else content.get("features", [content])
    features = [item if "geometry" in item else {"geometry": item} for item in items]
    return [feature for feature in features if feature["geometry"]]


def _region(feature: dict[str, Any]) -> Region:
    label = (feature.get("properties") or {}).get("classification")
    if isinstance(label, dict):
        label = label.get("name") or ": ".join(label.get("names", []))
    # Unlike buffer(0), make_valid keeps both halves of an outline that crosses itself.
    return Region(str(label) if label else None, shapely.make_valid(shape(feature["geometry"])))
