"""Hub sources and the public recipes, through the real client libraries and a loopback hub."""

import json
import random
from importlib.util import find_spec

import pytest
import yaml

from tests.support.environment import need, touchstone
from tests.support.hub_server import Hub, Repository, documents, encoded, public_datasets
from tests.support.runs import set_flags
from touchstone_core.errors import UserError
from touchstone_data_prep.corpus.settings import CorpusSettings
from touchstone_data_prep.mix.settings import MixSettings
from touchstone_pipeline.config.files import load_recipe

RECIPE = "touchstone-gpt-7b-public"
CUT_DOWN = {
    "extends": RECIPE,
    "model": {"base": "tiny"},
    "cluster": None,
    "data": {"raw": "${sample}/benchmark"},
    "corpus": {"shards": 2, "workers": 1, "validation_share": 0.2},
    "blend": {"token_budget": 2048},
    "pretrain": {
        "sequence_length": 128,
        "global_batch_size": 8,
        "validation_sequences": 2,
        "precision": "fp32",
    },
    "mix": {"tasks": ["fpb"], "max_length": 512},
    "sft": {"global_batch_size": 4, "steps": 2, "zero_stage": 0, "precision": "fp32"},
    "eval": {"tasks": ["fpb"], "max_new_tokens": 4, "perplexity": None},
    "hooks": {"checkpoints": "final", "pick_best": False},
}
FILES = {
    "beancounter": 3,
    "sec-10k": 2,
    "industry2-en": 2,
    "industry2-zh": 2,
    "industry-zh": 1,
    "fincorpus": 3,
    "general-edu-en": 2,
    "general-edu-zh": 2,
    "general-web-zh": 1,
    "alpaca-gpt4-en": 1,
    "alpaca-gpt4-zh": 1,
}
OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def hub():
    need(find_spec("datasets") and find_spec("datatrove"), "the data extra")
    with Hub(public_datasets()) as server:
        yield server


@pytest.fixture
def command(hub, tmp_path):
    (tmp_path / "small.yaml").write_text(yaml.safe_dump(CUT_DOWN))

    def run(*arguments, expect=0, **variables):
        environment = hub.environment(tmp_path / "hf") | variables
        return touchstone(*arguments, expect=expect, cwd=tmp_path, env=environment)

    return run


def only(**sources):
    return set_flags(f"corpus.sources={json.dumps(sources)}", "mix.general=[]")


def downloaded(tmp_path):
    root = tmp_path / "hf" / "assets" / "touchstone-gpt"
    return {file.name: file for file in root.glob("[!.]*/**/[!.]*") if file.is_file()}


@pytest.mark.slow
def test_the_public_recipe_runs_from_the_hub_to_a_report(hub, command, tmp_path):
    need(find_spec("megatron") and find_spec("llamafactory"), "the train extra")
    said = command("run", "small.yaml").stderr
    assert said.count("Licence: ") == len(FILES) and said.rindex("Licence: ") < said.index("Downloading")
    assert len(hub.sent) == sum(FILES.values()) and not any("fin_exam" in name for name, *_ in hub.sent)

    run = tmp_path / "runs" / "small"
    assert "fincorpus" in (run / "report.html").read_text()
    card = json.loads((run / "corpus" / "data-card.json").read_text())
    kept = {each["source"]: each["documents"] + each["validation_documents"] for each in card["sources"]}
    assert kept == {name: 4 * files for name, files in FILES.items() if "alpaca" not in name}
    mixed = json.loads((run / "mix" / "mix-card.json").read_text())
    assert [each["read"] for each in mixed["sources"][1:]] == [12, 12]
    assert not any("not used" in note for note in mixed["notes"])
    data_card, model_card = ((run / name).read_text() for name in ("corpus/data-card.md", "model/README.md"))
    for text in (data_card, model_card):
        assert f"| sec-10k | PleIAs/SEC | {'b09d02e':0<40} | CC0-1.0 |" in text
        assert f"{'bea':0<40} | Unconfirmed" in text
    assert "research only (the hub's tag: cc-by-4.0)" in model_card.replace("\\", "")
    assert len(yaml.safe_load(model_card.split("---\n")[1])["datasets"]) == 10

    # A finished run needs neither the hub nor the downloads.
    for file in downloaded(tmp_path).values():
        file.unlink()
    hub.requests.clear()
    command("run", "small.yaml")
    assert not hub.requests


@pytest.mark.slow
def test_plan_reads_the_first_rows_of_every_source(hub, command, tmp_path):
    rows = [{"text": random.Random(number).randbytes(2000).hex()} for number in range(10_000)]
    rows[:20] = [{"text": text} for text in documents("finance-zh", 0, 20)]
    large = encoded("a.jsonl", rows)
    hub.repositories["big/set"] = Repository({OLD: {"a.jsonl": large}}, "mit")
    hub.repositories["by/split"] = Repository(
        {OLD: {"train.jsonl": encoded(".jsonl", rows[:5]), "test.jsonl": b"{}"}}
    )
    # The start of a long JSON array is not valid JSON.
    chinese = [*hub.repositories["shibing624/alpaca-zh"].commits.values()][-1]
    chinese["alpaca_gpt4_data_zh.json"] = encoded(
        ".json", [{"instruction": "问", "output": "答" * 500}] * 4000
    )
    extra = set_flags(
        "corpus.sources.big={dataset: big/set, files: '*.jsonl'}", "corpus.sources.split={dataset: by/split}"
    )
    planned = json.loads(command("plan", RECIPE, "--read-sources", "--json", *extra).stdout)
    found = {each["source"]: each for each in planned["sources"]}
    assert {name: each["files"] for name, each in found.items()} == FILES | {"big": 1, "split": 1}
    assert found["fincorpus"]["languages"] == {"zh": 12} and found["sec-10k"]["languages"] == {"en": 8}
    assert found["split"]["languages"] == {"zh": 5}
    assert found["big"]["bytes"] == len(large)
    assert found["big"]["licence"] == f"big: big/set at {OLD}. Licence: mit."
    assert sum(end - start for name, start, end in hub.sent if name == "a.jsonl") < len(large) / 4
    assert any("20,000,000,000 tokens of general text" in warning for warning in planned["warnings"])
    assert not downloaded(tmp_path)


@pytest.mark.slow
def test_plan_names_every_wrong_source_at_once(hub, command, tmp_path):
    hub.repositories["closed/set"] = Repository({OLD: {"a.jsonl": b"{}"}}, token="open sesame")
    (tmp_path / "own.jsonl").write_text('{"remark": "Rates rose."}\n' * 100)
    done = command(
        *("plan", "qwen2-0.5b-public", "--read-sources"),
        *set_flags(
            "corpus.sources.sec-10k.dataset=PleIAs/SECC",
            "corpus.sources.industry2-en.files=['english/top/*']",
            "corpus.sources.industry2-zh.text_fields=[body]",
            "corpus.sources.general-edu-en.revision=abcdef0",
            "corpus.sources.closed={dataset: closed/set, files: a.jsonl}",
            "corpus.sources.own={path: own.jsonl}",
            "mix.general.1.fields=[{instruction: question, output: output}]",
        ),
        expect=2,
    )
    lines = done.stderr.partition("These sources cannot be read.\n")[2].splitlines()
    errors = dict(line.strip().split(": ", 1) for line in lines)
    expected = {
        "sec-10k": "PleIAs/SECC",
        "industry2-en": "no file matches 'english/top/*'; there are english/high, english/low",
        "industry2-zh": "'quality_score'",
        "general-edu-en": "Revision Not Found",
        "closed": "gated",
        "own": "'remark'",
        "alpaca-gpt4-zh": "question",
    }
    assert errors.keys() == expected.keys()
    assert all(part in errors[name] for name, part in expected.items()), errors


@pytest.mark.slow
def test_plan_alone_shows_licences_and_asks_no_hub(hub, command):
    shown = command("plan", RECIPE, *set_flags("corpus.sources.beancounter=null")).stdout
    assert shown.count("Licence: ") == len(FILES) - 1 and "research only" in shown
    assert not hub.requests


@pytest.mark.slow
def test_a_download_goes_on_from_the_byte_where_it_stopped(hub, command, tmp_path):
    large, small = random.Random(0).randbytes(400_000), b'{"text": "Rates rose."}\n'
    hub.repositories["big/set"] = Repository({OLD: {"a.gz": large, "b.jsonl": small}}, token="secret")
    arguments = ("download", RECIPE, *only(big={"dataset": "big/set", "files": ["*"], "revision": OLD}))
    hub.faults["a.gz"] = ["cut"] * 6 + ["gone"] * 2
    assert "goes on where it stopped" in command(*arguments, expect=1, HF_TOKEN="secret").stderr
    assert "a.gz" not in downloaded(tmp_path)
    assert "HF_HUB_OFFLINE is set" in command(*arguments, expect=2, HF_HUB_OFFLINE="1").stderr

    hub.sent.clear()
    command(*arguments, HF_TOKEN="secret")
    assert [start > 150_000 for name, start, _ in hub.sent if name == "a.gz"] == [True]
    assert {name: file.read_bytes() for name, file in downloaded(tmp_path).items()} == {
        "a.gz": large,
        "b.jsonl": small,
    }

    downloaded(tmp_path)["a.gz"].write_bytes(large[:100])
    hub.faults["a.gz"] = ["wrong"]
    assert "checksum" in command(*arguments, expect=1, HF_TOKEN="secret").stderr


@pytest.mark.slow
def test_jobs_need_no_hub_and_stay_on_the_commit_that_was_downloaded(hub, command, tmp_path):
    """The source is as the first release wrote them: a subset, parsed by `datasets`, and no revision."""
    from touchstone_pipeline.run.folder import Run

    configs = [
        {"config_name": "a", "data_files": "a/*"},
        {"config_name": "b", "data_files": "b/*", "sep": "~"},
    ]
    card = f"---\n{yaml.safe_dump({'configs': configs})}---\n".encode()
    old, new = (documents("general-en", seed) for seed in (1, 2))
    files = {"README.md": card, "a/0.csv": b"text\nOther.\n"}
    for number, text in enumerate(old):
        files[f"b/{number}.csv"] = f"id~text\n{number}~{text}\n".encode()
    hub.repositories["some/web"] = repository = Repository({OLD: files})
    source = only(general={"dataset": "some/web", "subset": "b"})
    # There is no Slurm on this path, so `submit` stops when it comes to queue the jobs.
    said = command("submit", "small.yaml", "--out", "run", *source, PATH="", expect=2).stderr
    assert f"some/web at {OLD}. Licence: none stated." in said and "Without Slurm" in said
    assert sorted(downloaded(tmp_path)) == ["0.csv", "1.csv", "2.csv", "3.csv", "README.md"]
    assert "stopped" not in command("status", "run").stdout

    repository.commits[NEW] = files | {"b/4.csv": f"id~text\n4~{new[0]}\n".encode()}
    hub.requests.clear()
    run = Run.open(tmp_path / "run")
    for stage in ("model", "data", "corpus"):
        command("job", "stage", run.folder, run.stages[stage].id, HF_HOME=str(tmp_path / "node"))
    assert not hub.requests
    built = json.loads((run.path("corpus") / "data-card.json").read_text())
    assert (built["documents_read"], built["origins"][0]["revision"], built["drops"]) == (4, OLD, [])


def test_new_keys_at_their_defaults_and_licences_move_no_stage_key():
    source = {"dataset": "a/b", "subset": "c", "revision": "d"}
    settings = CorpusSettings(sources={"web": source | {"licence": "MIT"}})
    assert settings.identity(str) == {"sources": {"web": source}, "path_names": []}
    assert MixSettings(general=["/a.json"]).identity(str) == {"general": [{"path": "/a.json", "name": "a"}]}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("corpus.sources.sec-10k.subset=a", "'files' picks the files"),
        ("corpus.sources.own={path: a, files: '*.txt'}", "from a dataset on the hub"),
        ("mix.general.0.files=[]", "name the dataset's files"),
    ],
)
def test_keys_that_contradict_each_other_are_refused(override, message):
    with pytest.raises(UserError, match=message):
        load_recipe(RECIPE, [override])
