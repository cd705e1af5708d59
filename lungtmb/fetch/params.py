"""Points `params.yaml` at what was fetched, unless it names inputs of the user's own."""

import json
from pathlib import Path
from typing import Any

from lungtmb.fetch.pinned import ATLAS, CLINICAL, MANIFEST
from lungtmb.pipeline.locations import SYNTHETIC
from lungtmb.pipeline.params import PARAMS_FILE, lookup, read_yaml
from lungtmb.study.profiles import read_profile, set_params

SOURCE = "tcga"  # also its folder among the inputs
SLIDES = "slides"
_SLIDES_KEY = "inputs.slides"
_TABLES = {
    "inputs.source": SOURCE,
    "inputs.tables": [f"{SOURCE}/{ATLAS}", f"{SOURCE}/{CLINICAL}"],
    "inputs.manifest": f"{SOURCE}/{MANIFEST}",
    "tables.unit": "count",
    "tables.zero_is_unknown": True,
}
_NOTHING_ELSE: dict[str, Any] = {
    "inputs.slide_list": None,
    "inputs.annotations": None,
    "inputs.features": {},
    "tables.columns": {},
}


def point_params(study: Path, with_slides: bool) -> None:
    params = read_yaml(study / PARAMS_FILE)

    def unmet(wanted: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in wanted.items() if lookup(params, key) != value}

    slides = f"{SOURCE}/{SLIDES}"
    wanted = _TABLES | {_SLIDES_KEY: slides if with_slides else None}
    synthetic = lookup(params, "inputs.source") == SYNTHETIC
    ours = not unmet(_TABLES | _NOTHING_ELSE) and lookup(params, _SLIDES_KEY) in (None, slides)
    # What the user has added to our inputs, such as annotations, can stay while there are slides.
    changes = unmet(wanted if with_slides and not unmet(_TABLES) else wanted | _NOTHING_ELSE)
    if not changes:
        print(f"{PARAMS_FILE} already names these inputs.")
    elif synthetic or ours:
        set_params(study, changes)
        print(f"{PARAMS_FILE} now names these inputs:\n{_as_yaml(changes)}")
    else:
        print(f"{PARAMS_FILE} names inputs of your own, so it is unchanged. To use these, set:")
        print(_as_yaml(changes))
    if with_slides and unmet(read_profile(study, "paper")):
        print("The study's sizes are not the paper's. `lungtmb profile paper` sets those.")
    elif not with_slides:
        print(
            "Only the clinical model runs without slides. With them, use `lungtmb profile paper`."
        )


def _as_yaml(changes: dict[str, Any]) -> str:
    sections: dict[str, str] = {}
    for dotted_key, value in changes.items():
        section, key = dotted_key.split(".")
        sections[section] = sections.get(section, f"{section}:") + f"\n  {key}: {json.dumps(value)}"
    return "\n".join(sections.values())
