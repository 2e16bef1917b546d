"""Named files out of a .zip or .rar. The archive's own paths never decide where anything is written."""

import shutil
import subprocess
import zipfile
import zlib
from pathlib import Path

from touchstone_core.download import FetchError, has_checksum
from touchstone_eval.fetch.sources import Pin

# Each prints one member. They are called directly because the `rarfile` package misdrives bsdtar.
_RAR_PROGRAMS = {
    "unrar": ("p", "-inul", "-p-"),
    "7zz": ("e", "-so", "-p"),
    "7z": ("e", "-so", "-p"),
    "bsdtar": ("-xOf",),
}


def extract(archive: Path, pin: Pin, target: Path) -> None:
    """Copy out the pin's member, and check it."""
    (_from_rar if archive.suffix == ".rar" else _from_zip)(archive, pin, target)


def _from_zip(archive: Path, pin: Pin, target: Path) -> None:
    try:
        with zipfile.ZipFile(archive) as opened:
            [name] = (name for name in opened.namelist() if f"/{name}".endswith(f"/{pin.member}"))
            with opened.open(name) as source, target.open("wb") as file:
                shutil.copyfileobj(source, file)
        if has_checksum(target, pin.member_checksum):
            return
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError):
        pass
    target.unlink(missing_ok=True)
    archive.replace(archive.with_name(f"{archive.name}.bak"))
    raise FetchError(f"the archive does not hold the pinned {pin.member}")


def _from_rar(archive: Path, pin: Pin, target: Path) -> None:
    assert pin.member
    programs = [program for program in _RAR_PROGRAMS if shutil.which(program)]
    if not programs:
        raise FetchError("a .rar needs unrar, 7z or bsdtar: install one and fetch again")
    for program in programs:
        command = [program, *_RAR_PROGRAMS[program], str(archive.absolute()), pin.member]
        target.write_bytes(subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout)
        # Exit codes prove nothing: Debian's unrar-free prints a banner in place of the file, and exits 0.
        if has_checksum(target, pin.member_checksum):
            return
    target.unlink()
    raise FetchError(
        f"{' and '.join(programs)} could not unpack {pin.member}; install RARLAB's unrar, or bsdtar"
    )
