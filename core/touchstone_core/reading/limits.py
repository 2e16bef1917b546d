"""Bounds far above real use, so that a wrong file is refused before it fills the memory."""

from typing import IO
from zipfile import ZipFile

from touchstone_core.errors import UserError

MAX_COMPRESSION_RATIO = 100
MAX_BYTES_AT_ANY_RATIO = 16 * 2**20
MAX_ZIPPED_BYTES = 256 * 2**20
MAX_CHARACTERS = 64 * 2**20
MAX_YAML_CHARACTERS = 4 * 2**20
MAX_YAML_VALUES = 200_000
MAX_YAML_NESTING = 100
MAX_LINES = 2**20
MAX_VALUES = 2_000_000
MAX_TITLE_ROWS = 50


def check_ratio(path: object, packed: int, unpacked: int) -> None:
    if unpacked > max(MAX_BYTES_AT_ANY_RATIO, MAX_COMPRESSION_RATIO * packed):
        raise UserError(f"{path} expands over the limit of {MAX_COMPRESSION_RATIO} times. Save it unpacked.")


def check_zip(file: IO[bytes], path: object) -> None:
    if (unpacked := sum(member.file_size for member in ZipFile(file).infolist())) > MAX_ZIPPED_BYTES:
        raise UserError(f"{path} expands over the limit of {MAX_ZIPPED_BYTES:,} bytes. Split it.")
    check_ratio(path, file.seek(0, 2), unpacked)


def check_size(text: str, marks: str, where: object) -> None:
    """Values are counted by their `marks`, since once parsed they can take 30 times the memory."""
    if len(text) > MAX_CHARACTERS or (len(text) > MAX_VALUES and sum(map(text.count, marks)) > MAX_VALUES):
        raise UserError(f"{where}: over the limit of {MAX_CHARACTERS:,} characters or {MAX_VALUES:,} values.")
