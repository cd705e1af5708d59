"""The base of every section of `params.yaml`."""

from pathlib import PurePath
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

NAME = r"^[a-z][a-z0-9_]*$"
Name = Annotated[str, Field(pattern=NAME)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Share = Annotated[float, Field(ge=0, le=1)]
ShareBelowOne = Annotated[float, Field(ge=0, lt=1)]


def _relative(name: str) -> str:
    # dvc.lock copies parameters, so a path of this machine would end up in Git.
    if not name or name.startswith("~") or PurePath(name).anchor or ".." in PurePath(name).parts:
        raise ValueError("link it into local/inputs, and give its name there")
    return PurePath(name).as_posix()


InputName = Annotated[str, AfterValidator(_relative)]


class Settings(BaseModel):
    """A section of `params.yaml`, which refuses unknown keys and values of another type.

    A field has a default only if a released `params.yaml` lacks it.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)
