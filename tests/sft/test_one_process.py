"""What LlamaFactory feeds the model under real tokenizers, what the model learns, and bad input."""

import json
import shutil

import pytest

from tests.support.tuning import (
    CHATML,
    answer_loss,
    load,
    logged,
    make_mix,
    plain_tuning,
    read_rows,
    uneven_rows,
)
from tests.support.tuning_driver import Case, outcome, run_cases
from touchstone_core.formats.chat import ChatFormat
from touchstone_core.models import load_tokenizer
from touchstone_core.training.checkpoints import complete_checkpoints
from touchstone_sft.job import TuningJob
from touchstone_sft.pass_through import ARGUMENT_TYPES, checked_argument
from touchstone_sft.settings import SftSettings

pytestmark = pytest.mark.slow

# Writes its own start token, uses `eos_token`, and trims answers once they are history.
BRACKETS = ChatFormat(
    name="brackets",
    jinja=(
        "{{ '<|im_start|>' }}{% for m in messages %}{% if m.role == 'assistant' %}"
        "{{ m.content | trim }}{{ eos_token }}"
        "{% else %}[{{ m.role }}] {{ m.content }} [/] {% endif %}{% endfor %}"
    ),
    end_of_turn="<|im_end|>",
)
AWKWARD = [
    {"instruction": "\n\nStarts with line breaks", "output": "\nSo does the answer"},
    {
        "instruction": "Keep {{content}}, {idx} and <image> as text.",
        "input": "2020-01-01",
        "output": "2020-01-01",
    },
    {"instruction": "净利润？", "output": " 增长12.5%。 ", "system": "你是分析师。"},
    {"instruction": "And then?", "output": "Three.", "history": [["First?", "One."], ["Next?", "Two."]]},
    {"instruction": "Start here. " + "Filler words. " * 200 + "End here?", "output": "Whole answer."},
]
CALL = {"name": "quote", "arguments": {"t": "ACME"}}
AGENT = {
    "messages": [
        {"role": "user", "content": "Quote for ACME?"},
        {"role": "assistant", "content": "It is 99.", "loss": False},
        {"role": "user", "content": "Look it up."},
        {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": CALL}]},
        {"role": "tool", "content": "12.5"},
        {"role": "assistant", "content": "It is 12.5.", "reasoning_content": "The tool says so."},
    ],
    "tools": [{"type": "function", "function": {"name": "quote"}}],
}
SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT = {**SIZES, "num_key_value_heads": 1, "head_dim": 32, "vocab_size": 384}
EXPERTS = {**TEXT, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
# LlamaFactory loads Gemma 3 with its vision tower, and that class has a loss of its own.
IMAGES = {
    "text_config": TEXT,
    "vision_config": {**SIZES, "image_size": 28, "patch_size": 14},
    "mm_tokens_per_image": 1,
}
# A ZeRO stage, and how often one row's gradient is added up.
ACCUMULATED = {"alone": (1, 1), "sum-1": (1, 16), "sum-2": (2, 16), "sum-3": (3, 16), "sum-bf16": (1, 16)}


def around(tokenizer_folder, folder, dtype="float32", **config):
    """The smallest Qwen2 model that fits a tokenizer."""
    from transformers import AutoModelForCausalLM, Qwen2Config

    tokenizer = load_tokenizer(tokenizer_folder)
    tokenizer.save_pretrained(folder)
    dimensions = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
    }
    described = Qwen2Config(
        **dimensions,
        num_hidden_layers=1,
        vocab_size=len(tokenizer),
        eos_token_id=tokenizer.eos_token_id,
        **config,
    )
    AutoModelForCausalLM.from_config(described, dtype=dtype).save_pretrained(folder)
    return folder, ChatFormat(name="own", jinja=tokenizer.chat_template, end_of_turn="<|im_end|>")


def of_family(tokenizer, folder, model_type, **config):
    from transformers import AutoConfig, AutoModelForCausalLM, set_seed

    set_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **config)).save_pretrained(folder)
    load_tokenizer(tokenizer).save_pretrained(folder)
    return folder


def job_of(out, base, mix, chat=CHATML, **values):
    usual = {"steps": 4, "global_batch_size": 8, "micro_batch_size": 8, "precision": "fp32", "zero_stage": 0}
    settings = SftSettings(**usual | {"learning_rate": 3e-3} | values)
    return TuningJob(settings=settings, base=base, mix=mix, chat=chat, out=out, seed=3)


@pytest.fixture(scope="module")
def real_tokens(tmp_path_factory, shared_data, real_model):
    root = tmp_path_factory.mktemp("real-tokens")
    rows = list(AWKWARD)
    for language in ("en", "zh"):
        real = json.loads((shared_data / f"instructions/alpaca_{language}_demo.json").read_bytes())
        rows += [row for row in real if len(row["output"]) < 30 and len(row["input"]) < 30][:5]
    bases = {
        "qwen2": around(shared_data / "qwen2/Qwen2-7B", root / "qwen2-base", tie_word_embeddings=True),
        "smollm2": around(real_model, root / "smollm2-base", tie_word_embeddings=True),
    }
    bases["brackets"] = (bases["smollm2"][0], BRACKETS)
    jobs = {}
    for name, (base, chat) in bases.items():
        options = {"max_length": 192, "overlong": "shorten", "held_out_share": 0}
        mix = make_mix(root / f"{name}-mix", base, {"rows": rows}, chat, **options)
        jobs[name] = job_of(root / name, base, mix, chat, steps=1, global_batch_size=15, micro_batch_size=3)
    base = of_family(real_model, root / "qwen3-base", "qwen3", **TEXT | {"vocab_size": 49152})
    jinja = (shared_data / "chat-templates/Qwen3-8B/chat_template.jinja").read_text()
    chat = CHATML.model_copy(update={"jinja": jinja})
    mix = make_mix(root / "qwen3-mix", base, {"rows": [AGENT]}, chat)
    jobs["qwen3"] = job_of(root / "qwen3", base, mix, chat, steps=1, global_batch_size=1, micro_batch_size=1)
    run_cases([Case(job=job) for job in jobs.values()], root / "driver", processes=1)
    return jobs


@pytest.mark.parametrize("name", ["qwen2", "smollm2", "brackets"])
def test_training_sees_the_ids_that_the_saved_model_is_prompted_with(real_tokens, name):
    job = real_tokens[name]
    tokenizer = load_tokenizer(job.out / "model")
    end = tokenizer.convert_tokens_to_ids("<|im_end|>")
    fed = {}
    for ids, mask, labels in outcome(job.out)["fed"]:
        assert mask == sorted(mask, reverse=True), "padding is on the right"
        fed[tuple(ids[: sum(mask)])] = [label for label in labels if label != -100]
    rows = read_rows(job.mix)
    assert len(rows) == len(fed) == 15
    for row in rows:
        *history, last = row["messages"]
        prompt = tokenizer.apply_chat_template(history, add_generation_prompt=True)["input_ids"]
        answer = [*tokenizer.encode(last["content"], add_special_tokens=False), end]
        assert len(prompt + answer) <= 192
        answers = [message["content"] for message in row["messages"] if message["role"] == "assistant"]
        # The space that ends this template's prompt joins the next word once the answer is history.
        taught = "".join(f"{text}<|im_end|>" for text in (answers[-1:] if name == "brackets" else answers))
        assert tokenizer.decode(fed[(*prompt, *answer)]) == taught


def test_qwen3_is_fed_its_templates_text_and_taught_only_the_good_answers(real_tokens):
    tokenizer = load_tokenizer(real_tokens["qwen3"].out / "model")
    [(ids, _, labels)] = outcome(real_tokens["qwen3"].out)["fed"]
    whole = tokenizer.apply_chat_template(AGENT["messages"], tools=AGENT["tools"], tokenize=False)
    assert tokenizer.decode(ids) == whole.rstrip()
    assert tokenizer.decode([label for label in labels if label != -100]) == (
        f"<tool_call>\n{json.dumps(CALL)}\n</tool_call><|im_end|>"
        "<think>\nThe tool says so.\n</think>\n\nIt is 12.5.<|im_end|>"
    )


def test_qwen2_s_base_model_gains_the_template_s_stop_token(real_tokens):
    job = real_tokens["qwen2"]
    assert load_tokenizer(job.base).eos_token_id == 151643
    assert json.loads((job.out / "model/generation_config.json").read_text())["eos_token_id"] == [
        151645,
        151643,
    ]


@pytest.fixture(scope="module")
def runs(tmp_path_factory, tiny_model):
    import torch

    root = tmp_path_factory.mktemp("one-process")
    mix = make_mix(root / "mix", tiny_model, {"a": uneven_rows(20)}, held_out_share=0.1)
    yes = make_mix(root / "yes", tiny_model, {"a": [row | {"output": "yes"} for row in uneven_rows(20)]})
    model, _ = load(tiny_model)
    stored_in_bf16 = shutil.copytree(tiny_model, root / "bf16-base")
    model.to(torch.bfloat16).save_pretrained(stored_in_bf16)
    broken = shutil.copytree(tiny_model, root / "broken-base")
    model.model.norm.weight.data[0] = float("nan")
    model.save_pretrained(broken)
    unvalidated = make_mix(root / "all", tiny_model, {"a": uneven_rows(8)}, held_out_share=0)
    embeddings = {"additional_target": "embed_tokens,lm_head"}
    workers = {"preprocessing_num_workers": 2, "dataloader_num_workers": 1}
    specified = {
        "zero1": (tiny_model, mix, {"zero_stage": 1, "micro_batch_size": 2, "llamafactory": workers}),
        "zero3": (stored_in_bf16, mix, {"zero_stage": 3}),
        "stops": (tiny_model, yes, {"steps": 25, "llamafactory": {"lr_scheduler_type": "constant"}}),
        "embeddings": (stored_in_bf16, mix, {"method": "lora", "zero_stage": 1, "llamafactory": embeddings}),
        "autocast": (stored_in_bf16, mix, {"precision": "bf16"}),
        "refused": (tiny_model, mix, {"llamafactory": {"optim": "adamw_toch"}}),
        "other-chat": (tiny_model, mix, {"chat": BRACKETS}),
        "diverged": (broken, unvalidated, {"save_every": 1}),
        "template": (tiny_model, mix, {}),
        "flash": (tiny_model, mix, {"micro_batch_size": 4, "llamafactory": {"flash_attn": "fa2"}}),
        "experts": (
            of_family(tiny_model, root / "experts-base", "qwen3_moe", **EXPERTS),
            mix,
            {"micro_batch_size": 2},
        ),
        "images": (
            of_family(tiny_model, root / "images-base", "gemma3", **IMAGES),
            mix,
            {"method": "lora", "micro_batch_size": 2},
        ),
    }
    one_row = make_mix(root / "one-row", tiny_model, {"a": uneven_rows(1)})
    for name, (stage, rows) in ACCUMULATED.items():
        values = {"precision": "bf16", "zero_stage": stage, "micro_batch_size": 1, "global_batch_size": rows}
        specified[name] = (stored_in_bf16, one_row, values | {"steps": 1})
    jobs = {
        name: job_of(root / name, base, rows, **values) for name, (base, rows, values) in specified.items()
    }
    special = {
        "template": {"fault": "template"},
        "flash": {"flash_attention": True},
        "sum-bf16": {"as_released": True},
    }
    cases = [Case(job=job, **special.get(name, {})) for name, job in jobs.items()]
    run_cases(cases, root / "driver", processes=1)
    return jobs


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("zero1", 1e-4), ("zero3", 1e-4), ("autocast", 0.03), ("flash", 1e-4), ("experts", 1e-4)],
)
def test_one_process_equals_a_plain_loop(runs, name, tolerance):
    for field, expected in plain_tuning(runs[name])[1].items():
        assert logged(runs[name].out, field) == pytest.approx(expected, rel=tolerance)


def test_the_gradients_of_equal_rows_add_up_without_rounding(runs):
    norms = {name: logged(runs[name].out, "gradient_norm")[0] for name in ACCUMULATED}
    alone = pytest.approx(norms.pop("alone"), rel=1e-5)
    assert norms.pop("sum-bf16") != alone
    assert norms == dict.fromkeys(norms, alone)


def test_flash_attention_that_cannot_run_is_replaced_with_a_warning(runs):
    log = (runs["flash"].out.parent / "driver/logs/node-0.log").read_text()
    assert "in place of flash_attn: fa2, as it needs sft.precision=bf16" in log


def test_a_tuned_base_model_stops_in_plain_transformers(runs):
    model, tokenizer = load(runs["stops"].out / "model")
    request = [{"role": "user", "content": "Net profit rose 3%"}]
    prompt = tokenizer.apply_chat_template(request, add_generation_prompt=True, return_tensors="pt")
    reply = model.generate(**prompt, max_new_tokens=20)[0, prompt["input_ids"].shape[1] :]
    assert tokenizer.decode(reply) == "yes<|im_end|>"
    assert json.loads((runs["stops"].out / "summary.json").read_text())["stop_rate"] == 1


def test_other_arguments_reach_llamafactory(runs):
    assert set(logged(runs["stops"].out, "learning_rate")) == {3e-3}


def test_the_arguments_that_pass_through_are_llamafactory_s(runs):
    declared = json.loads((runs["zero1"].out.parent / "driver/declared.json").read_text())
    for name, kind in ARGUMENT_TYPES.items():
        assert name in declared
        # Text is also declared as enums and literals.
        assert kind in (str, dict) or kind.__name__ in declared[name], name
        assert checked_argument(name, kind()) == kind()


@pytest.mark.parametrize("name", ["embeddings", "images"])
def test_lora_merges_into_the_model_that_was_measured(runs, name):
    job = runs[name]
    first, *_, last = logged(job.out, "validation_loss")
    assert last < first - 0.01
    merged = answer_loss(*load(job.out / "model"), read_rows(job.mix, "validation")).item()
    assert merged == pytest.approx(last, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "error", "words"),
    [
        ("refused", "UserError", "adamw_toch"),
        ("other-chat", "UserError", "Build it again with this model's tokenizer and chat format"),
        ("diverged", "TouchstoneError", "At step 1 the loss is not finite"),
        ("template", "TouchstoneError", "on other tokens than evaluation uses"),
    ],
)
def test_failures_are_named_and_save_nothing(runs, name, error, words):
    assert outcome(runs[name].out)["error"] == error
    assert words in outcome(runs[name].out)["message"]
    assert complete_checkpoints(runs[name].out) == []
