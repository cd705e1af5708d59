"""Puts the study's files into a wheel or sdist. Only the build tool imports this."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class StudyFiles(BuildHookInterface):  # type: ignore[misc]
    """The Hatch hook that adds the `study-files` of `pyproject.toml` to a build."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # An editable install reads them in place, and a study may have deleted some.
        if version == "editable":
            return
        folder = "lungtmb/study/bundled/" if self.target_name == "wheel" else ""
        for entry in self.config["study-files"]:
            for path in (Path(self.root, entry), *Path(self.root, entry).rglob("*")):
                name = path.relative_to(self.root).as_posix()
                # A forced folder would bring along what Git ignores, such as a table of patients.
                if not path.is_dir() and not self.build_config.path_is_excluded(name):
                    build_data["force_include"][str(path)] = folder + name
