"""Lists the code among each stage's `deps` in `dvc.yaml`: `make deps`.

A package is named whole. A stage that reruns needlessly only visits the work store.
"""

import re
import sys
import textwrap
from io import StringIO
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq

from lungtmb.pipeline.code import files_behind
from lungtmb.pipeline.files import replacing
from lungtmb.pipeline.process import tune_process
from lungtmb.pipeline.sources import CODE_ROOT

MODELS = Path("lungtmb/models")
LINE_LENGTH = 100
DEPS_LINE = re.compile(r"^(?P<data>(?P<indent> +)deps: \[.*?,) (?P<code>stages/[\w/., ]+\])$", re.M)


def code_deps(stage: str) -> list[str]:
    """The stage's own file, and then the packages whose code it can run."""
    script = CODE_ROOT / "stages" / f"{stage}.py"
    behind = (file for file in files_behind(script) - {script} if CODE_ROOT in file.parents)
    files = {file.relative_to(CODE_ROOT) for file in behind}
    # Only a stage that uses the registry needs every image model.
    apart = [Path("stages"), *([] if MODELS / "registry.py" in files else [MODELS])]
    packages = {
        Path(*file.parts[: 3 if any(map(file.is_relative_to, apart)) else 2]) for file in files
    }
    return [f"stages/{stage}.py", *sorted(package.as_posix() for package in packages)]


def is_code(dep: str) -> bool:
    """Whether a dependency is a module or a package, even one that is gone."""
    return dep.startswith(("lungtmb/", "stages/")) and Path(dep).suffix in ("", ".py")


def update_deps(pipeline_file: Path) -> None:
    """Rewrites the code among the `deps` of each stage that runs a module of `stages`."""
    yaml = YAML()
    yaml.width = sys.maxsize
    yaml.indent(sequence=4, offset=2)
    pipeline = yaml.load(pipeline_file)
    for name, stage in pipeline["stages"].items():
        if stage.get("cmd") == f"python -m stages.{name}":  # not a user's own kind of stage
            code = code_deps(name)
            others = [dep for dep in stage.get("deps", []) if not is_code(dep) and dep not in code]
            stage["deps"] = CommentedSeq(others + code)
            stage["deps"].fa.set_flow_style()
    yaml.dump(pipeline, text := StringIO())
    with replacing(pipeline_file) as scratch:
        scratch.write_text(DEPS_LINE.sub(_wrapped, text.getvalue()), encoding="utf-8")


def _wrapped(deps: re.Match[str]) -> str:
    """The data on the first line, and the code below it."""
    indent = deps["indent"] + "  "
    code = textwrap.fill(deps["code"], LINE_LENGTH, initial_indent=indent, subsequent_indent=indent)
    return f"{deps['data']}\n{code}"


if __name__ == "__main__":
    tune_process()
    update_deps(CODE_ROOT / "dvc.yaml")
