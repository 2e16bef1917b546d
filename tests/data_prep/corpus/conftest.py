import json

import pytest

from tests.support.corpus import END, chinese, english, write_files


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    """A small byte-level tokenizer.json, made without transformers."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    made = Tokenizer(models.BPE())
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=500, initial_alphabet=alphabet, show_progress=False)
    made.train_from_iterator([english(0, 600), chinese(0)], trainer)
    made.add_special_tokens([END, "<|im_end|>"])
    folder = tmp_path_factory.mktemp("tokenizer")
    made.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": END}))
    return folder / "tokenizer.json"


@pytest.fixture
def build(tmp_path, tokenizer):
    """Writes `files` under `in`, builds them into `out`, and returns that folder."""
    from touchstone_data_prep.corpus.build import build_corpus
    from touchstone_data_prep.corpus.settings import CorpusSettings

    def run(files, *, out="out", data=None, tokenizer=tokenizer, **settings):
        defaults = {"paths": [write_files(tmp_path / "in", files)], "shards": 1, "validation_share": 0}
        build_corpus(
            CorpusSettings(**defaults | settings), tokenizer=tokenizer, data=data, out=tmp_path / out
        )
        return tmp_path / out

    return run
