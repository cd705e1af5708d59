"""The files that lungtmb puts into a study, and the study's record of how they arrived."""

import io
import tomllib
import zipfile
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version
from pathspec import GitIgnoreSpec

from lungtmb.errors import InputError
from lungtmb.pipeline.sources import CODE_ROOT

Files = dict[str, bytes]  # by path from the study's root

BUNDLED = Path(__file__).with_name("bundled")  # exists only when installed from a wheel
CHECKOUT_ONLY = {".github/workflows/test.yml"}
USERS_OWN = {"params.yaml", ".dvc/config"}
# A file in the tree, unlike a commit, survives a squash, a rebase and a shallow clone.
RECORD = ".lungtmb-release"


def running_files() -> Files:
    """The files of a new study, as they are now in this wheel, checkout or other study."""
    root = BUNDLED if BUNDLED.is_dir() else CODE_ROOT
    build = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["tool"]["hatch"]["build"]
    package = files_under(CODE_ROOT, "lungtmb")
    paths = {name: path for name, path in package if not path.is_relative_to(BUNDLED)}
    for entry in build["hooks"]["custom"]["study-files"]:
        paths.update(files_under(root, entry))
    paths["README.md"] = Path(__file__).with_name("study_readme.md")
    # A table or slide that was dropped among the code must not be handed on with it.
    ignored = (root / ".gitignore").read_text("utf-8").splitlines()
    is_left_out = GitIgnoreSpec.from_lines([*ignored, *CHECKOUT_ONLY]).match_file
    return {name: path.read_bytes() for name, path in paths.items() if not is_left_out(name)}


def running_release() -> Files:
    """The files that an upgrade manages, without the user's edits if this is a study's code."""
    return recorded_release(CODE_ROOT) or _managed(running_files())


def recorded_release(study: Path) -> Files | None:
    """The release that a study last received, or None if the folder has no record of one."""
    path = study / RECORD
    if not path.exists():
        return None
    try:
        return _unpack(path.read_bytes())
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is damaged. Restore it with `git restore {RECORD}`.") from error


def version_of(release: Files) -> Version:
    """The version number in a release's `pyproject.toml`."""
    return Version(tomllib.loads(release["pyproject.toml"].decode())["project"]["version"])


def files_under(root: Path, entry: str) -> Iterator[tuple[str, Path]]:
    """The name from `root`, and the path, of the file `entry` or of each file in that folder."""
    for path in (root / entry, *(root / entry).rglob("*")):
        if path.is_file():
            yield path.relative_to(root).as_posix(), path


def write_files(folder: Path, files: Files) -> None:
    """Writes files below a folder, making the folders between."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def pack(release: Files) -> bytes:
    """A release as a zip file, uncompressed and undated so that Git stores only what changes."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in sorted(release.items()):
            archive.writestr(zipfile.ZipInfo(name), content)
    return packed.getvalue()


def _unpack(packed: bytes) -> Files:
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
        if any(Path(name).is_absolute() or ".." in Path(name).parts for name in names):
            raise zipfile.BadZipFile("a name lies outside the study")
        return _managed({name: archive.read(name) for name in names})


def _managed(files: Files) -> Files:
    return {name: content for name, content in files.items() if name not in USERS_OWN}
