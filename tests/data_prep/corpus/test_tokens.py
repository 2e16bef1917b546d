import json
import unicodedata

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from tests.support.corpus import END, english, prefixes, read_ids, read_texts
from touchstone_core.errors import UserError
from touchstone_data_prep.corpus.tokenize import token_files
from touchstone_data_prep.corpus.tokenize.tokenizer import export_tokenizer, load_encoder


@pytest.fixture(scope="module")
def wide_tokenizer(tmp_path_factory):
    """Qwen2's range of ids, in a kind of tokenizer that gigatoken does not know."""
    words = {"low": 0, "edge": 65535, "over": 65536, END: 151643}
    made = Tokenizer(models.WordLevel(words, unk_token="low"))
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    path = tmp_path_factory.mktemp("wide") / "tokenizer.json"
    path.write_text(made.to_str())
    return path


@pytest.mark.slow
def test_megatron_reads_wide_ids_and_lengths_with_the_separator(build, wide_tokenizer):
    from megatron.core.datasets.indexed_dataset import IndexedDataset

    given = {"a.jsonl": ["edge", "over edge", "low over low edge over"]}
    out = build(given, tokenizer=wide_tokenizer, min_words=1, end_of_document=END)
    [prefix] = prefixes(out)
    dataset = IndexedDataset(str(prefix))
    assert dataset.sequence_lengths.tolist() == [2, 3, 6]
    assert dataset.document_indices.tolist() == [0, 1, 2, 3]
    assert dataset[1].tolist() == [65536, 65535, 151643]


def test_a_separator_outside_the_vocabulary_is_refused_and_costs_nothing(build, tokenizer, wide_tokenizer):
    out = build({"a.txt": english(1)})
    with pytest.raises(UserError, match="'</s>' is not in the vocabulary"):
        build({}, end_of_document="</s>")
    with pytest.raises(UserError, match="names no end-of-sequence token"):
        build({}, tokenizer=wide_tokenizer)
    assert read_texts(out, tokenizer) == [english(1)]


def test_a_special_token_in_a_document_stays_text(build, tokenizer):
    text = f"{english(1)} {END} <|im_end|> {english(2)}"
    out = build({"a.txt": text})
    [ids] = read_ids(prefixes(out)[0])
    special = {token["id"] for token in json.loads(tokenizer.read_text())["added_tokens"]}
    assert ids[-1] == min(special) and not special & set(ids[:-1])
    assert read_texts(out, tokenizer) == [text]


def test_a_tokenizer_s_own_truncation_does_not_cut_documents(build, tmp_path, tokenizer):
    truncating = Tokenizer.from_file(str(tokenizer))
    truncating.enable_truncation(8)
    truncating.save(str(tmp_path / "short.json"))
    text = english(1) + " <|im_end|>"
    out = build({"a.txt": text}, tokenizer=tmp_path / "short.json", end_of_document=END)
    assert read_texts(out, tokenizer) == [text]


def test_a_full_token_file_is_followed_by_another(build, monkeypatch, tokenizer):
    monkeypatch.setattr(token_files, "_DOCUMENTS_PER_FILE", 2)
    texts = [english(seed) for seed in range(4)]
    out = build({"a.jsonl": texts})
    assert len(prefixes(out)) == 2 and read_texts(out, tokenizer) == texts


@pytest.mark.slow
def test_qwen2_ids_are_those_of_transformers_for_every_character(shared_data, tmp_path):
    from transformers import AutoTokenizer

    folder = shared_data / "qwen2/Qwen2-7B"
    vocabulary = export_tokenizer(folder, None, tmp_path / "tokenizer.json")
    assert vocabulary.model_dump() == {
        "size": 151646,
        "end_of_document_id": 151643,
        "fast": True,
        "start_ids": [],
    }
    encoder = load_encoder(tmp_path / "tokenizer.json", vocabulary)
    assert encoder.encode("净利润同比增长12.5%").tolist() == [105577, 104640, 16, 17, 13, 20, 4, 151643]

    characters = [chr(code) for code in range(0x20000) if unicodedata.category(chr(code)) not in ("Cs", "Co")]
    fast = [f"a{each}{each} {each}1.{each}'s\u0301" for each in characters if encoder.is_fast_for(each)]
    # A letter from Unicode 17, on which the two libraries disagree.
    texts = ["".join(fast), "a\u088f\u088f \u088f1.\u088f's"]
    for name in ("finance-en/fomc-minutes/20130130.txt", "finance-zh/pboc-reports/2016Q2_clean_text.txt"):
        texts.append((shared_data / "corpus" / name).read_text())
    reference = AutoTokenizer.from_pretrained(folder)
    assert len(fast) > 50_000
    for text in texts:
        assert encoder.encode(text)[:-1].tolist() == reference.encode(text, verbose=False)


def test_a_document_starts_as_its_tokenizer_starts_every_text(build, tmp_path, tokenizer):
    llama = Tokenizer.from_file(str(tokenizer))
    start = ("<|im_end|>", llama.token_to_id("<|im_end|>"))
    llama.post_processor = processors.TemplateProcessing(single="<|im_end|> $A", special_tokens=[start])
    llama.save(str(tmp_path / "tokenizer.json"))
    out = build({"a.txt": english(1)}, tokenizer=tmp_path / "tokenizer.json", end_of_document=END)
    assert read_ids(prefixes(out)[0]) == [[*llama.encode(english(1)).ids, llama.token_to_id(END)]]
