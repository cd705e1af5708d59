"""Sets values in `params.yaml`: one by one, to a profile, or back to the synthetic cohort.

A profile holds the few parameters in which a quick run differs from the full study.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from lungtmb.cohort.settings import EMBEDDINGS
from lungtmb.errors import InputError
from lungtmb.pipeline.files import replacing
from lungtmb.pipeline.params import PARAMS_FILE, assign, lookup, parse, read_yaml
from lungtmb.study.parameters import Parameters
from lungtmb.tmb.blocks import CLINICAL_BLOCK
from lungtmb.tmb.settings import WITH_CLINICAL


def read_profile(study: Path, name: str) -> dict[str, Any]:
    """The values of one of a study's profiles, by dotted key."""
    profiles = _profile_files(study)
    if name not in profiles:
        raise InputError(f"There is no profile {name!r}. Choose from {', '.join(profiles)}.")
    return dict(read_yaml(profiles[name]))


def switch_profile(study: Path, name: str) -> dict[str, Any]:
    """Applies a profile, and returns the replaced values that no profile can bring back."""
    changes, params = read_profile(study, name), read_yaml(study / PARAMS_FILE)
    profiles = [read_yaml(path) for path in _profile_files(study).values()]
    set_params(study, changes)
    return {
        key: value
        for key in changes
        if (value := lookup(params, key)) not in [None, *(each.get(key) for each in profiles)]
    }


def synthetic_inputs(params: Any) -> dict[str, Any]:
    """The changes that take `params` back to the synthetic cohort."""
    defaults = read_yaml(Path(__file__).with_name("default_inputs.yaml"))
    # A key that `params` lacks stays out, as its code may not know it.
    changes = {key: value for key, value in defaults.items() if lookup(params, key, value) != value}
    lacking = {*params["inputs"]["features"], *lookup(params, "encoders", {})}
    if lookup(params, "inputs.embeddings"):
        lacking.add(EMBEDDINGS)
    return changes | without_blocks(params, lacking)


def without_blocks(params: Any, lacking: set[str]) -> dict[str, Any]:
    """The changes that take these blocks out of the regressions and the question of `params`."""
    if not lacking:
        return {}
    models = params["stage_two"]["models"]
    possible = {name: blocks for name, blocks in models.items() if lacking.isdisjoint(blocks)}
    changes: dict[str, Any] = {"stage_two.models": possible or {CLINICAL_BLOCK: [CLINICAL_BLOCK]}}
    gone = {name + end for name in lacking for end in ("", WITH_CLINICAL)} | {*models}
    question = lookup(params, "question", {})
    tests = [question, *(question.get("planned_tests") or [])]
    if {test.get(key) for test in tests for key in ("model", "baseline")} & (gone - {*possible}):
        changes |= {f"question.{key}": None for key in question}
    return changes


def set_params(study: Path, changes: Mapping[str, Any]) -> None:
    """Sets values by dotted key, keeping comments. An invalid result is not written."""
    path = study / PARAMS_FILE
    read_yaml(path)  # a file that cannot be read gets a clear message
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 200
    yaml.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    params = yaml.load(path)
    for dotted_key, value in changes.items():
        assign(params, dotted_key, _on_one_line(value))
    with replacing(path) as scratch:
        yaml.dump(params, scratch)
        parse(Parameters, read_yaml(scratch))


def _profile_files(study: Path) -> dict[str, Path]:
    return {path.stem: path for path in sorted((study / "profiles").glob("*.yaml"))}


def _on_one_line(value: Any) -> Any:
    """The value in YAML's flow style, since a block would push the key's comment out of place."""
    if not isinstance(value, list | dict):
        return value
    collection = CommentedSeq(value) if isinstance(value, list) else CommentedMap(value)
    collection.fa.set_flow_style()
    return collection
