"""Small corpora, and a reader of token files that shares no code with their writer."""

import json
import random
import struct

import numpy as np

from touchstone_core.formats.corpus import DATA_CARD_FILE, DataCard
from touchstone_core.formats.rows import DatasetCard, Row, write_dataset

END = "<|endoftext|>"
_WORDS = (
    "the of and to in bank rate profit margin market quarter growth risk capital loan bond price share cost "
    "demand supply policy outlook board dividend credit asset revenue forecast inflation export wage fund"
)
_HAN = "银行利率润市场季度增长风险资本贷款债券价格股份成需求供给政策前景董事会红信用产收入预测通胀出口工基金"


def english(seed, words=120):
    chosen = random.Random(seed).choices(_WORDS.split(), k=words)
    return " ".join(" ".join(chosen[at : at + 12]).capitalize() + "." for at in range(0, words, 12))


def chinese(seed, characters=300):
    chosen = "".join(random.Random(seed).choices(_HAN, k=characters))
    return "".join(
        f"{chosen[at : at + 12]}，{chosen[at + 12 : at + 30]}。" for at in range(0, characters, 30)
    )


def write_files(folder, files):
    """A list is written as JSON Lines, with `text` for a plain string."""
    for name, content in files.items():
        if isinstance(content, list):
            rows = ({"text": row} if isinstance(row, str) else row for row in content)
            content = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def write_task(data, task, **splits):
    """Each split is a list of inputs, or of a row's fields."""
    rows = {
        split: [
            Row(**{"id": f"{split}-{n}", "instruction": "Classify.", "input": "", "output": "yes", **fields})
            for n, fields in enumerate({"input": row} if isinstance(row, str) else row for row in inputs)
        ]
        for split, inputs in splits.items()
    }
    write_dataset(
        data / task, DatasetCard(task=task, language="en", rows={s: len(r) for s, r in rows.items()}), rows
    )
    return data


def read_ids(prefix):
    index = prefix.with_name(prefix.name + ".idx").read_bytes()
    _, _, code, count, _ = struct.unpack_from("<9sQBQQ", index)
    tokens = np.fromfile(prefix.with_name(prefix.name + ".bin"), {4: "<i4", 8: "<u2"}[code])
    return [ids.tolist() for ids in np.split(tokens, np.cumsum(np.frombuffer(index, "<i4", count, 34))[:-1])]


def prefixes(out, split="train"):
    parts = json.loads((out / "corpus.json").read_text())["parts"]
    return [out / file["prefix"] for part in parts for file in part[split]]


def read_texts(out, tokenizer, split="train"):
    from tokenizers import Tokenizer

    decoder = Tokenizer.from_file(str(tokenizer))
    documents = [ids[:-1] for prefix in prefixes(out, split) for ids in read_ids(prefix)]
    return decoder.decode_batch(documents, skip_special_tokens=False)


def card_of(out):
    return DataCard.load(out / DATA_CARD_FILE)


def drops_of(out):
    return {drop.reason: drop.count for drop in card_of(out).drops}


def contents(out):
    files = (path for path in sorted(out.rglob("*")) if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(out).as_posix(): path.read_bytes() for path in files}


def pdf(*pages):
    """A PDF with one text line for each line of each page."""
    lines = ("".join(f"({line}) Tj T* " for line in page.splitlines()) for page in pages)
    font = "/Subtype /Type1 /BaseFont /Helvetica"
    return _pdf(font, [f"BT /F1 9 Tf 14 TL 20 760 Td {page}ET" for page in lines])


def pdf_of(*pages):
    """A Chinese PDF. A page is a list of (x, y, text), in the order of drawing."""
    font = (
        "/Subtype /Type0 /BaseFont /STSong-Light /Encoding /UniGB-UCS2-H /DescendantFonts [<< /Type /Font "
        "/Subtype /CIDFontType0 /BaseFont /STSong-Light /W [1 95 500] "
        "/CIDSystemInfo << /Registry (Adobe) /Ordering (GB1) /Supplement 2 >> /FontDescriptor << "
        "/Type /FontDescriptor /FontName /STSong-Light /Flags 6 /FontBBox [0 -200 1000 900] >> >>]"
    )
    draw = "BT /F1 9 Tf {} {} Td <{}> Tj ET ".format
    return _pdf(
        font, ["".join(draw(x, y, text.encode("utf-16-be").hex()) for x, y, text in page) for page in pages]
    )


def _pdf(font, streams):
    objects = ["<< /Type /Catalog /Pages 2 0 R >>", "", f"<< /Type /Font {font} >>"]
    for stream in streams:
        objects.append(f"<< /Length {len(stream)} >>\nstream\n{stream}\nendstream")
        objects.append(
            f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents {len(objects)} 0 R "
            "/Resources << /Font << /F1 3 0 R >> >> >>"
        )
    kids = " ".join(f"{number} 0 R" for number in range(5, len(objects) + 1, 2))
    objects[1] = f"<< /Type /Pages /Kids [{kids}] /Count {len(streams)} >>"
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(body):010d} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    trailer = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF\n"
    return (body + table + trailer).encode()
