"""Bounds far above real use, so that a wrong file is refused before it fills the memory."""

MAX_ROW_CHARACTERS = 64 * 2**20
MAX_NESTING = 100
MAX_YAML_CHARACTERS = 4 * 2**20
MAX_YAML_VALUES = 1_000_000
MAX_TITLE_ROWS = 50

TOO_LONG = f"the row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters. Split it into several."
TOO_DEEP = f"values are nested deeper than the limit of {MAX_NESTING} levels."
