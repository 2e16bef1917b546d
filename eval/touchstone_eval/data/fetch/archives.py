"""Named files out of a .zip or .rar. The archive's own paths never decide where anything is written."""

import shutil
import zipfile
import zlib
from pathlib import Path

from touchstone_eval.data.fetch.download import FetchError


class NoUnpacker(FetchError):
    """The archive may be sound, but no program here can open it."""


def extract(archive: Path, member: str, target: Path) -> None:
    """Copy out the one file whose path is, or ends in, `member`."""
    import rarfile

    opener = zipfile.ZipFile if zipfile.is_zipfile(archive) else rarfile.RarFile
    try:
        with opener(archive) as opened:
            names = [name for name in opened.namelist() if f"/{name}".endswith(f"/{member}")]
            if len(names) != 1:
                raise FetchError(f"the archive has {len(names)} files named {member}")
            with opened.open(names[0]) as source, target.open("wb") as file:
                shutil.copyfileobj(source, file)
    except rarfile.RarCannotExec:
        raise NoUnpacker("a .rar needs unrar, unar, 7z or bsdtar: install one and fetch again") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, rarfile.Error) as error:
        raise FetchError(
            f"the archive cannot be unpacked ({error}); for a .rar, try installing unrar"
        ) from None
