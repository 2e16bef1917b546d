"""A PDF's text layer, in reading order.

PDFium gives text in the order in which it was drawn, which word processors make the reading order. Layout
analysis damages such pages, so pdf_oxide's is asked for only where the drawing order is plainly another.
pdf_oxide is under MIT or Apache-2.0. Other layout libraries did worse: edgeparse 0.3 and pdf-inspector 1.25
lose Chinese in a font that is not embedded, and LiteParse 2.18 changes its digits.
"""

import re
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from itertools import groupby, pairwise
from typing import Any

from touchstone_core.errors import UserError
from touchstone_data_prep.corpus.clean.pages import PAGE_BREAK

# A scanned page may still carry a stamp or a page number as text.
_MIN_CHARACTERS_PER_PAGE = 20
# In heights of the text: a column of prose is wider than this, and a figure narrower.
_PROSE_WIDTH = 12


def pdf_text(content: bytes, edits: Counter[str]) -> str:
    import pdf_oxide
    import pypdfium2

    pdf_oxide.disable_logging()
    laid_out = cache(lambda: pdf_oxide.PdfDocument.from_bytes(content))
    pages = []
    try:
        with closing(pypdfium2.PdfDocument(content)) as pdf:
            for number, page in enumerate(pdf):
                with closing(page):
                    layer = page.get_textpage()
                    # PDFium writes a hyphen at the end of a line as a control character.
                    pages.append(layer.get_text_bounded().replace("\x02", "-"))
                    lines = _lines(layer)
                    if _has_interleaved_columns(lines) or _has_table_by_column(lines, layer):
                        pages[-1] = _reordered(pages[-1], laid_out, number, edits)
    except pypdfium2.PdfiumError as error:
        raise UserError(f"it is a damaged or locked PDF ({error}).") from None
    scanned = sum(len(page.strip()) < _MIN_CHARACTERS_PER_PAGE for page in pages)
    if scanned >= 0.9 * len(pages):
        raise UserError("it is a PDF without a text layer, as a scan is. Run OCR on it first.")
    edits["PDF pages without text"] += scanned
    return PAGE_BREAK.join(pages)


def _reordered(drawn: str, laid_out: Any, page: int, edits: Counter[str]) -> str:
    """Another order is taken only if it has the very same letters and digits."""
    try:
        text: str = laid_out().extract_text(page, extract_tables=False)
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException:  # A panic in its Rust code is no Exception.
        text = ""
    is_same = Counter(filter(str.isalnum, text)) == Counter(filter(str.isalnum, drawn))
    edits["PDF pages put in reading order" if is_same else "PDF pages that may be out of order"] += 1
    return text if is_same else drawn


@dataclass
class _Run:
    """Text without a wide gap in it."""

    left: float
    bottom: float
    right: float
    top: float

    def is_level_with(self, other: "_Run") -> bool:
        return self.bottom < (other.bottom + other.top) / 2 < self.top or (
            other.bottom < (self.bottom + self.top) / 2 < other.top
        )

    @property
    def is_prose(self) -> bool:
        return self.right - self.left > _PROSE_WIDTH * (self.top - self.bottom)


def _lines(layer: Any) -> list[list[_Run]]:
    """In the order of drawing."""
    lines: list[list[_Run]] = []
    for index in range(layer.count_rects()):
        run = _Run(*layer.get_rect(index))
        # A space has next to no height.
        if run.top - run.bottom < 1:
            continue
        last = lines[-1][-1] if lines else None
        if last is None or not last.is_level_with(run):
            lines.append([run])
        elif run.left - last.right > 1.3 * max(last.top - last.bottom, run.top - run.bottom):
            lines[-1].append(run)
        else:
            last.bottom, last.top = min(last.bottom, run.bottom), max(last.top, run.top)
            last.right = max(last.right, run.right)
    return lines


def _has_interleaved_columns(lines: list[list[_Run]]) -> bool:
    """Lines on end that each hold several columns of prose, the second at one margin."""
    margins = [
        line[1].left if len(line) > 1 and all(run.is_prose for run in line) else None for line in lines
    ]
    return any(one and other and abs(one - other) < 4 for one, other in pairwise(margins))


def _has_table_by_column(lines: list[list[_Run]], layer: Any) -> bool:
    """Figures drawn one below the other, each alone and beside text that was drawn well before it."""

    def is_stranded(index: int) -> bool:
        run, *others = lines[index]
        if (
            others
            or run.is_prose
            or not any(run.is_level_with(line[0]) for line in lines[: max(index - 1, 0)])
        ):
            return False
        text = layer.get_text_bounded(run.left, run.bottom, run.right, run.top)
        return bool(re.fullmatch(r"\W*\d[\d\W]*", text))

    return any(found and len(list(group)) > 1 for found, group in groupby(range(len(lines)), is_stranded))
