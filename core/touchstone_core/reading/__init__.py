"""The one reader of users' files, however they were saved. Every failure names the file and the line."""
# ruff: noqa: F401
# mypy: implicit-reexport

from touchstone_core.reading.json_files import parse_json, read_json
from touchstone_core.reading.record import Record, as_text
from touchstone_core.reading.records import RECORD_SUFFIXES, read_records
from touchstone_core.reading.streams import format_suffix, read_text
from touchstone_core.reading.yaml_files import parse_yaml, read_yaml
