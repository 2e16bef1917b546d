"""Page numbers, running headers and footers."""

import re
from collections import Counter
from collections.abc import Iterator

PAGE_BREAK = "\f"
_PAGE_NUMBER_LINE = re.compile(
    r"\n[ \t]*(?:[-—–][ \t]*|[Pp]age |第[ \t]*)?(\d{1,4}|[IVX]{1,5})"
    r"(?:[ \t]*[-—–]|(?: of | ?/ ?)\d+|[ \t]*页(?:[ \t，,/]*共[ \t]*\d+[ \t]*页)?)?[ \t]*(?=\n|\Z)"
)
_ROMAN = {"I": 1, "II": 2, "III": 3, "IV": 4, "V": 5, "VI": 6, "VII": 7, "VIII": 8, "IX": 9, "X": 10}
_INTEGER = re.compile(r"(?<![\d.,])\d{1,4}(?![\d.,])")
_MIN_PAGES = 3
# The length of a page. Rising numbers that stand closer are a table's column or a list.
_PAGE_CHARACTERS = range(120, 12_000)
_EDGE_LINES = 3
_MAX_HEADER_CHARACTERS = 150


def without_headers_and_footers(text: str, edits: Counter[str]) -> tuple[str, bool]:
    """The text, with its pages joined, and whether it had pages."""
    pages = text.split(PAGE_BREAK)
    if len(pages) == 1:
        pages = _split_at_page_numbers(text)
        edits["page numbers removed"] += len(pages) - 1
        if len(pages) == 1:
            return text, False
    lines = [page.strip("\n").split("\n") for page in pages if page.strip()]
    for edge in (1, -1):
        edits["page headers and footers removed"] += _remove_running_lines(lines, edge)
    return "\n".join(filter(None, ("\n".join(page).rstrip().lstrip("\n") for page in lines))), True


def _split_at_page_numbers(text: str) -> list[str]:
    numbers = list(_PAGE_NUMBER_LINE.finditer(text))
    # A flattened table's cells stand alone on their lines too, but have no blank line or dashes around them.
    apart = [match for match in numbers if _stands_apart(match)]
    runs = _rising_runs(apart, _MIN_PAGES) or _rising_runs(numbers, 2 * _MIN_PAGES)
    pages, start = [], 0
    for match in (match for run in _one_numbering(runs) for match in run):
        pages.append(text[start : match.start()])
        start = match.end()
    return [*pages, text[start:]]


def _stands_apart(match: re.Match[str]) -> bool:
    around = match.string[max(0, match.start() - 8) : match.end() + 8]
    return (
        match[0].strip() != match[1] or "\n\n" in around.replace(" ", "") or match.end() == len(match.string)
    )


def _rising_runs(numbers: list[re.Match[str]], min_length: int) -> list[list[re.Match[str]]]:
    """A number alone on its line is a page number only in a run that rises by one a page. Years are not."""
    runs: list[list[re.Match[str]]] = []
    waiting: dict[tuple[bool, int], list[list[re.Match[str]]]] = {}
    for match in numbers:
        roman = not match[1].isdigit()
        value = _ROMAN.get(match[1], -1) if roman else int(match[1])
        earlier = waiting.get((roman, value), [])[-20:]
        is_last = match.end() >= len(match.string) - 1
        fitting = [run for run in earlier if is_last or match.start() - run[-1].end() in _PAGE_CHARACTERS]
        if fitting:
            run = max(fitting, key=len)
            waiting[roman, value].remove(run)
        else:
            runs.append(run := [])
        run.append(match)
        waiting.setdefault((roman, value + 1), []).append(run)
    return [run for run in runs if len(run) >= min_length and not re.fullmatch(r"\d{4}", run[0][1])]


def _one_numbering(runs: list[list[re.Match[str]]]) -> list[list[re.Match[str]]]:
    """The longest runs that do not overlap, in order."""
    chosen: list[list[re.Match[str]]] = []
    for run in sorted(runs, key=len, reverse=True):
        if not any(run[0].start() < other[-1].end() and other[0].start() < run[-1].end() for other in chosen):
            chosen.append(run)
    return sorted(chosen, key=lambda run: run[0].start())


def _remove_running_lines(pages: list[list[str]], edge: int) -> int:
    """Peel off the first (`edge` 1) or last (-1) lines that many pages share."""
    counts = Counter(
        key
        for number, page in enumerate(pages)
        for key in {key for row in _edge_rows(page, edge) for key in _keys(page[row], number)}
    )
    needed = max(_MIN_PAGES, 0.4 * len(pages))
    removed = 0
    for number, page in enumerate(pages):
        for row in _edge_rows(page, edge):
            if not any(counts[key] >= needed for key in _keys(page[row], number)):
                break
            page[row] = ""
            removed += 1
    return removed


def _edge_rows(page: list[str], edge: int) -> list[int]:
    return [row for row in range(len(page))[::edge] if page[row].strip()][:_EDGE_LINES]


def _keys(line: str, page: int) -> Iterator[str]:
    """The line, and the line with one integer counted from the page: that is constant for a page number."""
    line = " ".join(line.split())
    if len(line) <= _MAX_HEADER_CHARACTERS:
        yield line
        for match in _INTEGER.finditer(line):
            yield f"{line[: match.start()]}\0{int(match[0]) - page}{line[match.end() :]}"
