"""Writes a case's page: one HTML file that needs no other, and may fetch nothing."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lungtmb.export.layers import map_layers, overview_url
from lungtmb.export.view import RESEARCH_ONLY, Explanation, SlideView
from lungtmb.pipeline.files import replacing
from lungtmb.report.rendering import render
from lungtmb.slides.settings import CELL_PX

TEMPLATES = Path(__file__).parent / "templates"
NARROWEST_FRAME, WIDEST_FRAME = 1.4, 2.5  # width over height
# Bars are drawn against at least this, so that slight contributions look slight.
SHORTEST_AXIS_LOG_ODDS = 0.5


def write_page(
    path: Path, title: str, views: Sequence[SlideView], explanation: Explanation
) -> None:
    sizes = [abs(log_odds) for _, log_odds in explanation.contributions]
    page = render(
        TEMPLATES / "page.html",
        {"policy_hash": _policy_hash},
        title=title,
        explanation=explanation,
        slides=[_slide(view) for view in views],
        colors={name: color for view in views for name, color in view.colors.items()},
        markings=list(dict.fromkeys(view.marking for view in views if view.marking)),
        axis_log_odds=max([SHORTEST_AXIS_LOG_ODDS, *sizes]),
        research_only=RESEARCH_ONLY,
        style=(TEMPLATES / "page.css").read_text(encoding="utf-8"),
        script=(TEMPLATES / "viewer.js").read_text(encoding="utf-8"),
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")  # file names may be any bytes


def _slide(view: SlideView) -> dict[str, Any]:
    """Lengths are in microns, which are also the units of the page's drawings."""
    height, width = (cells * CELL_PX for cells in view.cell_shape)
    aspect = min(max(width / height, NARROWEST_FRAME), WIDEST_FRAME)
    frame_width = max(width, height * aspect)
    frame_height = frame_width / aspect
    return {
        "view": view,
        "width": width,
        "height": height,
        "frame": (
            (width - frame_width) / 2,
            (height - frame_height) / 2,
            frame_width,
            frame_height,
        ),
        "overview": overview_url(view),
        "layers": map_layers(view),
    }


def _policy_hash(text: str) -> str:
    """Lets the browser run this very script or style, and no other."""
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
