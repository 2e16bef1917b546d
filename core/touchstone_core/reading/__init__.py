"""The one reader of users' files, however they were saved. Every failure names the file and the line."""

from touchstone_core.reading.compression import format_suffix
from touchstone_core.reading.json_files import parse_json, read_json
from touchstone_core.reading.record import Record, as_text
from touchstone_core.reading.records import RECORD_SUFFIXES, read_records
from touchstone_core.reading.text import open_text, read_text
from touchstone_core.reading.yaml_files import parse_yaml, read_yaml

__all__ = [
    "RECORD_SUFFIXES",
    "Record",
    "as_text",
    "format_suffix",
    "open_text",
    "parse_json",
    "parse_yaml",
    "read_json",
    "read_records",
    "read_text",
    "read_yaml",
]
