"""`lungtmb inspect`: show what is understood of one slide before anything trains."""

import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lungtmb.errors import InputError

if TYPE_CHECKING:
    from PIL import Image

    from lungtmb.slides.settings import ClassSettings

LEGEND_LINES = 20


def inspect(
    slide: Annotated[Path, typer.Argument(help="A whole-slide file, or a plain image.")],
    mpp: Annotated[
        float | None, typer.Option(help="Microns per pixel, if the file's are absent or wrong.")
    ] = None,
    annotations: Annotated[
        Path | None, typer.Option(help="Outlines to show. In a study, also a label image.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The picture's folder; by default a temporary one."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show a slide's scale, levels and tissue area, and draw its tissue."""
    if output and output.is_file():
        raise InputError(f"{output}: is a file; --output names the picture's folder")
    facts, picture = _examine(slide, mpp, annotations)
    facts["picture"] = str(_save(picture, output, f"{slide.stem}.tissue.jpg"))
    print(json.dumps(facts, indent=2) if as_json else _describe(facts))


def _examine(
    path: Path, mpp: float | None, annotations: Path | None
) -> tuple[dict[str, Any], "Image.Image"]:
    from PIL import Image

    from lungtmb.slides import drawing
    from lungtmb.slides.reading.header import open_given_slide
    from lungtmb.slides.settings import area_mm2
    from lungtmb.slides.tissue.survey import survey

    slide = open_given_slide(path, mpp)
    overlay = None
    if annotations:
        from lungtmb.slides.annotations.overlay import Overlay

        overlay = Overlay(annotations, slide, _study_classes())
    found = survey(slide)
    tissue_patches, missing_patches = int(found.tissue.sum()), int(slide.missing.sum())
    facts = {
        "slide": path.name,
        "format": slide.vendor,
        "mpp": slide.mpp,
        "stated_mpp": slide.stated_mpp,
        "width_mm": slide.width / 1000,
        "height_mm": slide.height / 1000,
        "levels": [{"width": w, "height": h, "mpp": scale} for w, h, scale in slide.levels],
        "tissue_mm2": area_mm2(tissue_patches),
        "missing_mm2": area_mm2(missing_patches),
        "unusable": found.unusable,
    }
    picture = drawing.outlined(Image.fromarray(found.overview), found.tissue, slide.missing)
    legend = [
        (path.name, "white"),
        *drawing.legend(tissue_patches, missing_patches, found.unusable),
    ]
    if overlay:
        overlay.draw(picture)
        legend += overlay.colors.items()
        facts["annotations"] = overlay.facts
        facts["annotation_fault"] = overlay.fault(found.tissue)
    return facts, drawing.captioned(picture, legend[:LEGEND_LINES])


def _study_classes() -> "ClassSettings | None":
    from lungtmb.pipeline.params import PARAMS_FILE, lookup, parse, read_yaml
    from lungtmb.slides.settings import ClassSettings

    params = read_yaml(PARAMS_FILE) if PARAMS_FILE.exists() else None
    if lookup(params, "classes.names") is None:
        return None
    return parse(ClassSettings, lookup(params, "classes"), "classes")


def _save(picture: "Image.Image", folder: Path | None, name: str) -> Path:
    from lungtmb.slides.drawing import save_jpeg

    # The working directory may be a Git repository or a folder of slides; neither wants this.
    path = (folder or Path(tempfile.mkdtemp(prefix="lungtmb-"))) / name
    try:
        save_jpeg(picture, path)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from error
    return path


def _describe(facts: dict[str, Any]) -> str:
    lines = [
        "{slide} ({format}): {width_mm:.2f} x {height_mm:.2f} mm at {mpp:g} µm/px".format(**facts),
        *(
            "  level {}: {width} x {height} px at {mpp:.4g} µm/px".format(number, **level)
            for number, level in enumerate(facts["levels"])
        ),
        f"Tissue: {facts['tissue_mm2']:.3f} mm²",
    ]
    if facts["stated_mpp"] not in (None, facts["mpp"]):
        lines[0] += f", though the file states {facts['stated_mpp']:g}"
    if facts["unusable"]:
        lines.append(f"It would get no score: {facts['unusable']}")
    if facts["missing_mm2"]:
        lines.append(f"Damaged, and left out: {facts['missing_mm2']:.3f} mm²")
    headings = {"outlines": "Outlines", "class_mm2": "Classes, in mm²", "skipped": "Skipped"}
    for key, values in facts.get("annotations", {}).items():
        listed = ", ".join(f"{name}: {value:g}" for name, value in values.items())
        lines.append(f"{headings[key]}: {listed or 'none'}")
    if facts.get("annotation_fault"):
        lines.append(f"Check the annotation file: {facts['annotation_fault']}")
    return "\n".join([*lines, f"Picture: {facts['picture']}"])
