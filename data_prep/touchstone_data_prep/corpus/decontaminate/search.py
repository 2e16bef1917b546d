"""Looking for the rows of tasks in a finished corpus, of which only the tokens are left."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from touchstone_core.errors import UserError
from touchstone_core.formats.corpus import LEAKS_FILE, Leaks
from touchstone_core.formats.rows import Row
from touchstone_core.progress import progress, say, warn
from touchstone_core.store.stored import Stored
from touchstone_data_prep.corpus.layout import CheckedTokenFile, Corpus, Layout
from touchstone_data_prep.corpus.phases.workers import default_workers, worker_pool
from touchstone_data_prep.corpus.settings import CorpusSettings

# Below this, starting workers costs more than they save.
_TOKENS_WORTH_WORKERS = 5_000_000
# In Megatron's index, the documents' lengths follow a header of this size.
_INDEX_HEADER_BYTES = 34


class _ShardHits(Stored):
    FORMAT = "touchstone-search-hits"

    # By the number that the index gives a text.
    hits: dict[int, int]


@dataclass(frozen=True)
class CorpusSearch:
    """`index`, then `search` for each of the corpus's shards, then `collect`. Finished shards are kept."""

    settings: CorpusSettings
    corpus: Path
    out: Path

    def index(self, data: Path, tasks: Sequence[str], tokenizer: Path) -> None:
        from touchstone_data_prep.corpus.clean.personal_data import mask_personal_data
        from touchstone_data_prep.corpus.decontaminate.benchmark_index import build_index
        from touchstone_data_prep.corpus.tokenize.tokenizer import export_tokenizer

        def as_in_corpus(row: Row) -> Row:
            """The corpus holds a row's phone number or address as a mask."""
            texts = row.model_dump(include={"instruction", "input", "output"})
            return row.model_copy(update={k: mask_personal_data(v, Counter()) for k, v in texts.items()})

        build_index(data, self._index, tasks, as_in_corpus if self.settings.mask_personal_data else None)
        export_tokenizer(tokenizer, self.settings.end_of_document, self._tokenizer)

    def search(self, shard: int) -> None:
        from tokenizers import Tokenizer

        from touchstone_data_prep.corpus.decontaminate.passages import Decontaminator

        if self._hits(shard).is_file():
            return
        files, hits = self._files()[shard :: self.settings.shards], Counter[int]()
        matcher, tokenizer = Decontaminator(self._index), Tokenizer.from_file(str(self._tokenizer))
        tokens = sum(file.tokens for file in files)
        with progress(f"Searching shard {shard}, in tokens", tokens, quiet_when_quick=True) as advance:
            for ids in (ids for file in files for ids in self._documents(file)):
                matcher.cut(tokenizer.decode(ids), hits)
                advance(len(ids))
        _ShardHits(hits=hits).save(self._hits(shard))

    def search_all(self) -> None:
        shards = self.settings.shards
        is_small = sum(file.tokens for file in self._files()) < _TOKENS_WORTH_WORKERS
        workers = self.settings.workers or (1 if is_small else default_workers())
        with (
            worker_pool(min(workers, shards)) as map_jobs,
            progress("Searching the corpus, in shards", shards) as advance,
        ):
            for _ in map_jobs(self.search, range(shards)):
                advance(1)

    def collect(self) -> dict[str, Any]:
        from touchstone_data_prep.corpus.decontaminate.benchmark_index import contamination

        shards = (_ShardHits.load(self._hits(shard)).hits for shard in range(self.settings.shards))
        found = contamination(self._index, sum(map(Counter, shards), Counter[int]()))
        for task, rows in found.items():
            tell = warn if rows.hits or rows.unchecked else say
            tell(
                f"{task}: the corpus holds {len(rows.hits):,} of its {rows.checked + rows.unchecked:,} "
                "evaluation and validation rows."
                + " Results mark them as leaked." * bool(rows.hits)
                + f" {rows.unchecked:,} are too short to look for." * bool(rows.unchecked)
            )
        Leaks(rows={task: [*rows.hits] for task, rows in found.items() if rows.hits}).save(
            self.out / LEAKS_FILE
        )
        return {
            "rows_found": {task: len(rows.hits) for task, rows in found.items()},
            "rows_too_short": {task: rows.unchecked for task, rows in found.items()},
        }

    @property
    def _index(self) -> Path:
        return self.out / "index"

    @property
    def _tokenizer(self) -> Path:
        return self.out / "tokenizer.json"

    def _hits(self, shard: int) -> Path:
        return self.out / "hits" / f"{shard:05d}.json"

    def _files(self) -> list[CheckedTokenFile]:
        """By size, so that shards which take them in turn get like shares."""
        parts = Corpus.load(Layout(self.corpus).corpus).parts
        return sorted((file for part in parts for file in part.train), key=lambda file: file.tokens)

    def _documents(self, file: CheckedTokenFile) -> Iterator[list[int]]:
        import numpy as np

        if damage := file.damage(self.corpus):
            raise UserError(f"{damage}. Restore it, or delete {self.corpus} to have the corpus built again.")
        prefix = self.corpus / file.prefix
        lengths = np.fromfile(f"{prefix}.idx", "<i4", file.documents, offset=_INDEX_HEADER_BYTES)
        tokens = np.memmap(f"{prefix}.bin", f"<u{file.size // file.tokens}", mode="r")
        for start, end in pairwise([0, *lengths.cumsum(dtype=np.int64)]):
            yield tokens[start:end].tolist()
