"""The folder of slides: which are there and sound, and links to those that lie elsewhere."""

from pathlib import Path

from lungtmb.cohort.inventory import visible_files
from lungtmb.errors import InputError
from lungtmb.fetch.manifest import RemoteSlide
from lungtmb.pipeline.checksums import remember_md5
from lungtmb.pipeline.files import file_md5, read_json, replacing, write_json
from lungtmb.pipeline.parallel import map_with_progress


class SlideFolder:
    """Remembers each file that it has verified, so that a rerun reads none of them again."""

    def __init__(self, path: Path) -> None:
        if path.is_symlink() and not path.exists():
            raise InputError(f"{path} links to {path.readlink()}, which is gone. Is it mounted?")
        path.mkdir(exist_ok=True)
        self.path = path
        self._record = path.with_suffix(".json")
        self._verified = read_json(self._record) if self._record.exists() else {}

    def lacking(self, slides: list[RemoteSlide], elsewhere: Path | None) -> list[RemoteSlide]:
        """The slides still to download, once the sound ones under `elsewhere` are linked."""
        copies = self._copies_in(elsewhere, slides) if elsewhere else {}

        def settle(slide: RemoteSlide) -> bool:
            path = self.path / slide.file_name
            if path.exists() and not self._is_sound(slide, path):
                if not path.is_symlink() and slide.file_name not in self._verified:
                    raise InputError(f"{path} was not fetched here. Move it away to fetch it anew")
                path.unlink()
            if path.exists():
                return True
            for copy in copies.get(slide.file_name, []):
                if self._is_sound(slide, copy):
                    with replacing(path) as scratch:
                        scratch.symlink_to(copy)
                    return True
            if path.is_symlink():  # a disk that is not mounted is no reason to download it again
                raise InputError(
                    f"{path} links to {path.readlink()}, which is gone. "
                    "Give its new place with --slides-from, or delete the link to download it"
                )
            return False

        try:
            present = map_with_progress(settle, slides, "Checking slides")
        finally:
            self.save()
        return [slide for slide, is_there in zip(slides, present, strict=True) if not is_there]

    def remember(self, slide: RemoteSlide, path: Path) -> None:
        self._verified[slide.file_name] = _description(slide, path)
        remember_md5(path, slide.md5sum)  # so that the inventory need not read it again

    def save(self) -> None:
        write_json(self._record, dict(sorted(self._verified.items())))

    def _is_sound(self, slide: RemoteSlide, path: Path) -> bool:
        if self._verified.get(slide.file_name) == _description(slide, path):
            return True
        if path.stat().st_size == slide.file_size and file_md5(path) == slide.md5sum:
            self.remember(slide, path)
            return True
        print(f"{path} does not match the manifest's MD5, and is not used.")
        return False

    def _copies_in(self, elsewhere: Path, slides: list[RemoteSlide]) -> dict[str, list[Path]]:
        """Files by name, at any depth: gdc-client puts each in a folder named by its ID."""
        if elsewhere.resolve().is_relative_to(self.path.resolve()):
            raise InputError(f"{elsewhere} must lie outside {self.path}, which gets the links")
        copies: dict[str, list[Path]] = {}
        for path in filter(Path.is_file, visible_files(elsewhere.resolve())):
            copies.setdefault(path.name, []).append(path)
        if not any(slide.file_name in copies for slide in slides):
            raise InputError(f"{elsewhere} holds none of the {len(slides)} slides asked for")
        return copies


def _description(slide: RemoteSlide, path: Path) -> dict[str, object]:
    status = path.stat()
    return {"md5": slide.md5sum, "bytes": status.st_size, "modified_ns": status.st_mtime_ns}
