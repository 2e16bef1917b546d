"""Our corpus stage beside stock datatrove steps doing the same job, in CPU seconds.

    python benchmarks/corpus_speed.py [--corpus FOLDER] [--tokenizer FOLDER] [--scale] [--json]

The sample is a tenth of each language's text, as JSON Lines. Both sides repair, filter, decontaminate,
mask, deduplicate and tokenise it in a process of their own, imports included, with one worker. The stock
side is told each document's language, and its benchmark index is not charged to it. Tokenising is also timed
alone, with the tokenizers loaded and no word cached.
"""

import argparse
import json
import os
import resource
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path

from touchstone_core.formats.rows import DatasetCard, Row, write_dataset
from touchstone_core.store.atomic import write_jsonl

DATA = Path(os.environ.get("TOUCHSTONE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
# datatrove takes a Chinese paragraph for two words under any other code.
LANGUAGES = {"en": "eng", "zh": "cmn_Hani"}
END = "<|endoftext|>"


def write_inputs(corpus, tokenizer, work):
    """The whole text, a tenth of it, benchmark rows to look for, and one tokenizer.json for both sides."""
    from touchstone_data_prep.corpus.clean.quality import language_of
    from touchstone_data_prep.corpus.ledger import Ledger
    from touchstone_data_prep.corpus.read.discovery import discover
    from touchstone_data_prep.corpus.read.files import ReadInputs
    from touchstone_data_prep.corpus.settings import CorpusSettings
    from touchstone_data_prep.corpus.tokenize.tokenizer import export_tokenizer

    export_tokenizer(tokenizer, END, work / "tokenizer.json")
    sources, inputs = discover(CorpusSettings(paths=[corpus]), work)
    texts = {(size, language): [] for size in ("sample", "whole") for language in LANGUAGES}
    seen, taken = Counter(), Counter()
    with closing(Ledger(work)) as ledger:
        for document in ReadInputs(inputs, sources, ledger).run(None):
            if (language := language_of(document.text)) in LANGUAGES:
                size = len(document.text.encode())
                seen[language] += size
                texts["whole", language].append(document.text)
                if taken[language] + size <= seen[language] / 10:
                    taken[language] += size
                    texts["sample", language].append(document.text)
    for (size, language), chosen in texts.items():
        write_jsonl(work / size / f"{language}.jsonl", ({"text": text} for text in chosen))
    for language in LANGUAGES:
        # From outside the sample: stock drops a whole document that matches, and so would do less work.
        sampled = set(texts["sample", language])
        others = [text for text in texts["whole", language] if text not in sampled]
        rows = [
            Row(id=str(n), instruction="", input=text[-200:], output="")
            for n, text in enumerate(others[::10])
        ]
        dataset = DatasetCard(task=language, language=language, rows={"eval": len(rows)})
        write_dataset(work / "data" / language, dataset, {"eval": rows})
        write_stock_index(work, language)
    return sum(taken.values()), sum(seen.values())


def ours(work, size):
    from touchstone_data_prep.corpus.build import build_corpus
    from touchstone_data_prep.corpus.settings import CorpusSettings

    settings = CorpusSettings(paths=[work / size], workers=1, end_of_document=END)
    counts = build_corpus(
        settings, tokenizer=work / "tokenizer.json", data=work / "data", out=work / f"ours-{size}"
    )
    return counts["tokens"] + counts["validation_tokens"]


def write_stock_index(work, language):
    """What NGramsDecontIndexer writes. That step itself demands lighteval."""
    import numpy as np
    from datatrove.pipeline.decont import NGramsDecontConfig
    from datatrove.utils.hashing import create_hash_func
    from datatrove.utils.text import ngrams, simplify_text
    from datatrove.utils.word_tokenizers import load_word_tokenizer

    from touchstone_core.formats.rows import load_rows

    config, splitter = NGramsDecontConfig(), load_word_tokenizer(LANGUAGES[language])
    digest = create_hash_func(config.hash_config)
    rows = (
        splitter.word_tokenize(simplify_text(row.input)) for row in load_rows(work / "data", language, "eval")
    )
    hashes = {digest(" ".join(gram)) for words in rows for gram in ngrams(words, config.n_grams)}
    (folder := work / "stock" / f"index-{language}").mkdir(parents=True)
    np.array(list(hashes), dtype="<u8").tofile(folder / f"{language}.index.hashes")


def stock(work):
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline import dedup, formatters
    from datatrove.pipeline.decont import NGramsDecontFilter
    from datatrove.pipeline.filters import GopherQualityFilter
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import MegatronDocumentTokenizer
    from datatrove.pipeline.writers import JsonlWriter
    from datatrove.utils.logging import logger

    logger.disable("datatrove")
    for language, code in LANGUAGES.items():
        out = f"{work}/stock/{language}"
        # Its defaults reject all Chinese, and text full of numbers.
        limits = {"min_doc_words": 8, "min_avg_word_length": 1, "min_stop_words": 0, "max_doc_words": None}
        cleaning = [
            JsonlReader(str(work / "sample"), glob_pattern=f"{language}.jsonl"),
            formatters.FTFYFormatter(),
            GopherQualityFilter(language=code, max_non_alpha_words_ratio=None, **limits),
            NGramsDecontFilter(f"{work}/stock/index-{language}", language=code),
            formatters.PIIFormatter(),
            JsonlWriter(f"{out}/clean", compression=None),
            dedup.MinhashDedupSignature(f"{out}/signatures", language=code),
        ]
        packing = [
            JsonlReader(f"{out}/clean"),
            dedup.MinhashDedupFilter(f"{out}/remove"),
            MegatronDocumentTokenizer(f"{out}/tokens", "corpus", str(work / "tokenizer.json"), END),
        ]
        stages = [
            (cleaning, 1),
            (
                [dedup.MinhashDedupBuckets(f"{out}/signatures", f"{out}/buckets")],
                dedup.MinhashConfig().num_buckets,
            ),
            ([dedup.MinhashDedupCluster(f"{out}/buckets", f"{out}/remove")], 1),
            (packing, 1),
        ]
        for number, (steps, tasks) in enumerate(stages):
            LocalPipelineExecutor(steps, tasks, workers=1, logging_dir=f"{out}/logs-{number}").run()
    return sum(path.stat().st_size for path in (work / "stock").glob("*/tokens/*.bin")) // 4


def tokenizing(work):
    """CPU seconds of both sides' last step on the sample, which must write the same bytes."""
    from datatrove.data import Document
    from datatrove.pipeline.tokens import MegatronDocumentTokenizer

    from touchstone_data_prep.corpus.layout import Layout
    from touchstone_data_prep.corpus.ledger import Ledger
    from touchstone_data_prep.corpus.phases.steps import Tokenize
    from touchstone_data_prep.corpus.tokenize.tokenizer import export_tokenizer, load_encoder

    lines = (line for path in sorted((work / "sample").iterdir()) for line in path.read_bytes().splitlines())
    metadata = {"source": "sample", "language": "en"}
    documents = [Document(json.loads(line)["text"], "", metadata=metadata) for line in lines]
    layout = Layout(work / "tokenizing")
    vocabulary = export_tokenizer(work / "tokenizer.json", END, layout.tokenizer)
    theirs = MegatronDocumentTokenizer(str(layout.out / "stock"), "corpus", str(work / "tokenizer.json"), END)
    theirs.tokenizer.encode("loaded")
    # Ours loads the same library, once a worker, for the odd document that needs it.
    load_encoder(layout.tokenizer, vocabulary).encode(END)
    seconds = []
    with closing(Ledger(layout.out)) as ledger:
        for step in (Tokenize(ledger, layout, vocabulary), theirs):
            start = time.process_time()
            step.run(iter(documents))
            seconds.append(time.process_time() - start)
    first, second = (path.read_bytes() for path in layout.out.rglob("*.bin"))
    if first != second:
        raise SystemExit("The two sides wrote different token ids.")
    return seconds


def measured(job, *arguments):
    result = job(*arguments)
    own, children = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    seconds = own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime
    return result, seconds, own.ru_maxrss / 2**20


def apart(job, *arguments):
    """The job's result, CPU seconds and peak gigabytes, from a fresh process."""
    print(f"Running {job.__name__}", file=sys.stderr)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measured, job, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--corpus", type=Path, default=DATA / "corpus")
    parser.add_argument("--tokenizer", type=Path, default=DATA / "qwen2" / "Qwen2-7B")
    parser.add_argument("--scale", action="store_true", help="Also run ours on ten times the sample.")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    for path in (options.corpus, options.tokenizer):
        if not path.exists():
            parser.error(
                f"{path} does not exist. Give --corpus and --tokenizer, or set TOUCHSTONE_TEST_DATA."
            )
    os.environ.update(TOKENIZERS_PARALLELISM="false", OMP_NUM_THREADS="1")
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        (sample_bytes, whole_bytes), _, _ = apart(write_inputs, options.corpus, options.tokenizer, work)
        tokens, seconds, _ = apart(ours, work, "sample")
        stock_tokens, stock_seconds, _ = apart(stock, work)
        (tokenize_seconds, stock_tokenize_seconds), _, _ = apart(tokenizing, work)
        result = {
            "speedup": stock_seconds / seconds,
            "tokenize_speedup": stock_tokenize_seconds / tokenize_seconds,
            "sample_megabytes": sample_bytes / 1e6,
            "seconds": seconds,
            "stock_seconds": stock_seconds,
            "tokens": tokens,
            "stock_tokens": stock_tokens,
            "tokenize_seconds": tokenize_seconds,
            "stock_tokenize_seconds": stock_tokenize_seconds,
        }
        if options.scale:
            whole_tokens, whole_seconds, gigabytes = apart(ours, work, "whole")
            result |= {
                "size_ratio": whole_bytes / sample_bytes,
                "time_ratio": whole_seconds / seconds,
                "peak_gigabytes": gigabytes,
                "core_hours_per_100b_tokens": (whole_seconds - seconds)
                / (whole_tokens - tokens)
                * 1e11
                / 3600,
            }
    result = {name: round(value, 2) for name, value in result.items()}
    print(
        json.dumps(result)
        if options.json
        else "\n".join(f"{name}: {value:,}" for name, value in result.items())
    )


if __name__ == "__main__":
    main()
