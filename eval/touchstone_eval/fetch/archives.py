"""Named files out of a .zip or .rar. The archive's own paths never decide where anything is written."""

import shutil
import subprocess
import zipfile
import zlib
from pathlib import Path

from touchstone_eval.fetch.download import FetchError

# Each prints one member. They are called directly because the `rarfile` package misdrives bsdtar.
_RAR_PROGRAMS = {
    "unrar": ("p", "-inul", "-p-"),
    "7zz": ("e", "-so", "-p"),
    "7z": ("e", "-so", "-p"),
    "bsdtar": ("-xOf",),
}


class NoUnpacker(FetchError):
    """The archive may be sound, but no program here can open it."""


def extract(archive: Path, member: str, target: Path) -> None:
    """Copy out one file: of a .rar, the one with that path; of a .zip, the one whose path ends so."""
    (_from_rar if archive.suffix == ".rar" else _from_zip)(archive, member, target)


def _from_zip(archive: Path, member: str, target: Path) -> None:
    try:
        with zipfile.ZipFile(archive) as opened:
            names = [name for name in opened.namelist() if f"/{name}".endswith(f"/{member}")]
            if len(names) != 1:
                raise FetchError(f"the archive has {len(names)} files named {member}")
            with opened.open(names[0]) as source, target.open("wb") as file:
                shutil.copyfileobj(source, file)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise FetchError(f"the archive cannot be unpacked ({error})") from None


def _from_rar(archive: Path, member: str, target: Path) -> None:
    programs = [program for program in _RAR_PROGRAMS if shutil.which(program)]
    if not programs:
        raise NoUnpacker("a .rar needs unrar, 7z or bsdtar: install one and fetch again")
    # Some builds of 7z lack the codec, and bsdtar cannot read every kind of archive.
    for program in programs:
        command = [program, *_RAR_PROGRAMS[program], str(archive.absolute()), member]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if done.returncode == 0 and done.stdout:
            target.write_bytes(done.stdout)
            return
    advice = "" if "unrar" in programs else "; installing unrar may help"
    raise FetchError(f"{' and '.join(programs)} could not unpack {member} from it{advice}")
