"""Perplexity on held-out text, by domain and language. It needs no skill at following instructions."""

import heapq
import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from touchstone_core.errors import UserError
from touchstone_core.progress import progress, warn
from touchstone_core.reading import RECORD_SUFFIXES, format_suffix, read_records, read_text
from touchstone_core.store.fingerprint import fingerprint, visible_files
from touchstone_core.store.stored import Stored
from touchstone_eval.backends.local.engine import Continuation
from touchstone_eval.runner.request_journal import Journal
from touchstone_eval.settings import PerplexitySettings

if TYPE_CHECKING:
    from touchstone_eval.backends.local.model import LocalModel

PERPLEXITY_FILE = "perplexity.json"
_WINDOWS_FILE = "perplexity-windows.jsonl"
_PROSE_SUFFIXES = (".txt", ".md")
# A domain and a language.
Group = tuple[str, str]


class GroupPerplexity(BaseModel):
    domain: str
    language: str
    documents: int
    tokens: int
    bytes: int
    perplexity: float
    bits_per_byte: float


class MeasuredPerplexity(Stored):
    FORMAT = "touchstone-perplexity"

    # As in the replies, and the digest of all in the model that decides its outputs.
    model: dict[str, object]
    identity: str
    window_tokens: int
    groups: list[GroupPerplexity]


class _WindowsHeader(Stored):
    FORMAT = "touchstone-perplexity-windows"


class _Window(BaseModel):
    id: str
    request: str
    log_likelihood: float


def read_perplexity(folder: Path) -> MeasuredPerplexity | None:
    path = folder / PERPLEXITY_FILE
    return MeasuredPerplexity.load(path) if path.is_file() else None


def sample_texts(settings: PerplexitySettings, seed: int) -> dict[Group, list[str]]:
    """A seeded sample of each group's documents, whatever files they are in and in whichever order."""
    kept: dict[Group, list[tuple[str, str]]] = defaultdict(list)
    for source in settings.texts:
        if not source.exists():
            raise UserError(f"perplexity.texts names {source}, which does not exist.")
        for file in visible_files(source):
            for group, text in _documents(file, named=file == source):
                heapq.heappush(kept[group], (fingerprint([seed, text]), text))
                if len(kept[group]) > (settings.documents or math.inf):
                    heapq.heappop(kept[group])
    if not kept:
        where = ", ".join(map(str, settings.texts)) or "perplexity.texts, which is empty"
        raise UserError(f"There is no text to measure perplexity on in {where}.")
    return {group: [text for _, text in sorted(kept[group])] for group in sorted(kept)}


def _documents(file: Path, named: bool) -> Iterator[tuple[Group, str]]:
    if format_suffix(file) in _PROSE_SUFFIXES:
        found: Iterable[tuple[str, str, str]] = [(read_text(file), "", "")]
    elif named or format_suffix(file) in RECORD_SUFFIXES:
        records = read_records(file, ["text"])
        found = ((row.text("text"), row.text("domain", ""), row.text("language", "")) for row in records)
    else:
        warn(f"{file} is not a text or table file, so perplexity leaves it out.")
        return
    blank = 0
    for text, domain, language in found:
        if text.strip():
            yield (_name(domain) or "text", _name(language) or _language(text)), text
        else:
            blank += 1
    if blank:
        warn(f"{file}: documents without text, which perplexity leaves out: {blank:,}.")


def _name(typed: str) -> str:
    return unicodedata.normalize("NFKC", typed).strip().casefold()


def _language(text: str) -> str:
    opening = text[:2000]
    return "zh" if sum("一" <= character <= "鿿" for character in opening) > len(opening) / 5 else "en"


def measure_perplexity(
    model: "LocalModel", texts: dict[Group, list[str]], window_tokens: int, out: Path
) -> None:
    """Every token of every document is predicted once. Windows overlap by the one token that starts them."""
    # One position is kept free because vLLM must be allowed to generate a token.
    window_tokens = min(window_tokens, model.encoder.context_tokens - 1)
    start = _start_token(model)
    windows: dict[Group, list[str]] = defaultdict(list)
    jobs: dict[str, Continuation] = {}
    for group, documents in texts.items():
        for text in documents:
            ids = [start, *model.encoder.encode(text)]
            for at in range(0, len(ids) - 1, window_tokens - 1):
                window = ids[at : at + window_tokens]
                windows[group].append(fingerprint(window))
                jobs[windows[group][-1]] = Continuation(window, 1)
    scores = _score(model, jobs, out / _WINDOWS_FILE)
    groups = []
    for (domain, language), keys in windows.items():
        loss, tokens = -math.fsum(scores[key] for key in keys), sum(len(jobs[key].ids) - 1 for key in keys)
        size = sum(len(text.encode(errors="replace")) for text in texts[domain, language])
        groups.append(
            GroupPerplexity(
                domain=domain,
                language=language,
                documents=len(texts[domain, language]),
                tokens=tokens,
                bytes=size,
                perplexity=math.exp(min(loss / tokens, 700)),
                bits_per_byte=loss / math.log(2) / size,
            )
        )
    result = MeasuredPerplexity(
        model=model.description, identity=model.identity, window_tokens=window_tokens, groups=groups
    )
    result.save(out / PERPLEXITY_FILE)


def _start_token(model: "LocalModel") -> int:
    """What precedes a document. Qwen2 names it only in the model's config; tuning changes its end token."""
    tokenizer = model.encoder.tokenizer
    candidates = (tokenizer.bos_token_id, model.config.get("bos_token_id"), tokenizer.eos_token_id)
    return int(next(token for token in candidates if token is not None))


def _score(model: "LocalModel", jobs: dict[str, Continuation], path: Path) -> dict[str, float]:
    journal = Journal(path, _WindowsHeader, _Window)
    done = list(filter(None, (journal.find(key, model.identity) for key in jobs)))
    journal.rewrite(_WindowsHeader(), done)
    missing = sorted(jobs.keys() - {window.id for window in done})
    with progress("perplexity", len(missing)) as advance:
        for scores in model.log_likelihoods([jobs[key] for key in missing]):
            arrived = [
                _Window(id=missing[job], request=model.identity, log_likelihood=value)
                for job, value in scores.items()
            ]
            journal.append(arrived)
            done += arrived
            advance(len(arrived))
    return {window.id: window.log_likelihood for window in done}
