"""The corpus stage at a real size and at a tenth of it: CPU seconds and peak memory of one worker.

    python benchmarks/corpus_size.py text|files [--size N] [--data DATA] [--scratch FOLDER]

`text` is 2,000 MB of JSON Lines in documents of 4 kB. `files` is a million text files of 300 bytes, in two
folders. Both are half Chinese, and are built in 64 shards. Each document is drawn afresh from a real corpus,
three words or six characters at a time. One in 50 is then given again, every second time with a word added.
"""

import argparse
import json
import os
import re
import resource
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from corpus_speed import DATA, END, apart

# The default size, and a document's bytes.
KINDS = {"text": (2000, 4000), "files": (1_000_000, 300)}
PIECES = {"en": r"(?:[!-~]+ ){3}", "zh": r"[\u4e00-\u9fff，。、0-9]{6}"}
COPY_EVERY = 50


def real_pieces(corpus, work):
    from touchstone_data_prep.corpus.clean.quality import language_of
    from touchstone_data_prep.corpus.ledger import Ledger
    from touchstone_data_prep.corpus.read.discovery import discover
    from touchstone_data_prep.corpus.read.files import ReadInputs
    from touchstone_data_prep.corpus.settings import CorpusSettings

    sources, inputs = discover(CorpusSettings(paths=[corpus]), work)
    pieces = {language: [] for language in PIECES}
    with closing(Ledger(work)) as ledger:
        for document in ReadInputs(inputs, sources, ledger).run(None):
            if (language := language_of(document.text)) in PIECES:
                pieces[language] += re.findall(PIECES[language], document.text)
    return {language: np.array(found, dtype=object) for language, found in pieces.items()}


def documents(pieces, count, size):
    """`count` distinct texts of at least `size` bytes, and after them the copies."""
    generator, copies = np.random.default_rng(0), []
    for number in range(count):
        text = ""
        while (missing := size - len(text.encode())) > 0:
            text += "".join(pieces[generator.integers(len(pieces), size=missing // 18 + 1)].tolist())
        copies += [text] * (number % COPY_EVERY == 0)
        yield text
    yield from (text + " Ends." * (number % 2) for number, text in enumerate(copies))


def generate(options, work):
    import orjson

    from touchstone_data_prep.corpus.tokenize.tokenizer import export_tokenizer

    export_tokenizer(options.tokenizer, END, work / "tokenizer.json")
    size = KINDS[options.kind][1]
    count = options.size * 10**6 // size if options.kind == "text" else options.size
    for language, pieces in real_pieces(options.corpus, work).items():
        for name, share in (("tenth", 20), ("whole", 2)):
            (folder := work / name / language).mkdir(parents=True)
            texts = documents(pieces, count // share, size)
            if options.kind == "text":
                with (folder / "all.jsonl").open("wb") as file:
                    file.writelines(orjson.dumps({"text": text}) + b"\n" for text in texts)
            else:
                for number, text in enumerate(texts):
                    (folder / f"{number:08d}.txt").write_bytes(text.encode())


def build(options, work, name):
    """Phase by phase, as Slurm runs them, but all in this process."""
    from touchstone_core.formats.corpus import DATA_CARD_FILE, DataCard
    from touchstone_data_prep.corpus.build import corpus_counts, phases, run_phase
    from touchstone_data_prep.corpus.settings import CorpusSettings

    settings, out = CorpusSettings(paths=[work / name], shards=64, end_of_document=END), work / f"out-{name}"
    found = {}
    for phase, shards in phases(settings):
        start = time.process_time()
        for shard in range(shards):
            run_phase(settings, phase, shard, tokenizer=work / "tokenizer.json", data=options.data, out=out)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        found[phase] = {"seconds": round(time.process_time() - start, 1), "peak_gigabytes": round(peak, 2)}
        print(name, phase, found[phase], file=sys.stderr)
    drops = {drop.reason: drop.count for drop in DataCard.load(out / DATA_CARD_FILE).drops}
    return {"phases": found, **corpus_counts(out), "drops": drops}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--size", type=int, help="Megabytes of text, or the number of files.")
    parser.add_argument("--corpus", type=Path, default=DATA / "corpus")
    parser.add_argument("--tokenizer", type=Path, default=DATA / "qwen2" / "Qwen2-7B")
    parser.add_argument("--data", type=Path, help="Imported benchmark data, to decontaminate against.")
    parser.add_argument("--scratch", type=Path, help="Needs 8 GB, and is left as it was.")
    options = parser.parse_args()
    options.size = options.size or KINDS[options.kind][0]
    os.environ.update(TOKENIZERS_PARALLELISM="false", OMP_NUM_THREADS="1")
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        apart(generate, options, Path(folder))
        for name in ("whole", "tenth"):
            found, seconds, _ = apart(build, options, Path(folder), name)
            print(json.dumps({"size": name, "seconds": round(seconds, 1), **found}), flush=True)


if __name__ == "__main__":
    main()
