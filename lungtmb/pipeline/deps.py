"""Rewrites the code among each stage's `deps` in `dvc.yaml` from its imports: `make deps`.

DVC rewrites all of `dvc.lock` after every stage, so a package is named whole where that is safe.
"""

from pathlib import Path

from ruamel.yaml import YAML

from lungtmb.pipeline.code import CODE_ROOT, SOURCES, source_files

MODULES = {path for path in SOURCES if path.name != "__init__.py"}
PACKAGES = {  # the outer ones first
    folder: {path for path in MODULES if path.parts[: len(folder.parts)] == folder.parts}
    for folder in sorted({path.parent for path in MODULES})
    if folder.parent != CODE_ROOT
}
TRAINING_LOOP = CODE_ROOT / "lungtmb/learning/fit.py"


def code_deps(stage: str) -> list[str]:
    """A stage that trains depends on no module that it does not import."""
    paths = source_files(f"stages.{stage}") & MODULES
    least_share = 1 if TRAINING_LOOP in paths else 0.5
    for package, inside in PACKAGES.items():
        if len(paths & inside) >= least_share * len(inside):
            paths = (paths - inside) | {package}
    return sorted(path.relative_to(CODE_ROOT).as_posix() for path in paths)


def is_code(dep: str) -> bool:
    """A module or a package, even one that is gone, but not a folder of templates."""
    path = CODE_ROOT / dep
    if dep.startswith("lungtmb/") and not path.suffix:
        return not any(path.glob("*.*")) or any(path.glob("*.py"))
    return path.suffix == ".py"


def update_deps(pipeline_file: Path) -> None:
    yaml = YAML()
    yaml.width = 200
    yaml.indent(sequence=4, offset=2)
    pipeline = yaml.load(pipeline_file)
    for name, stage in pipeline["stages"].items():
        if stage.get("cmd") == f"python -m stages.{name}":  # not a user's own kind of stage
            others = [dep for dep in stage.get("deps", []) if not is_code(dep)]
            stage["deps"] = others + code_deps(name)
    yaml.dump(pipeline, pipeline_file)


if __name__ == "__main__":
    update_deps(CODE_ROOT / "dvc.yaml")
