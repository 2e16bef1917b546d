"""What is taught under real chat templates, against the templates' own text and the evaluation's prompts."""

import json
from datetime import datetime

import pytest

from tests.data_prep.mix.test_layouts import CALL, FUNCTION, assistant, user
from tests.support.tuning import CHATML, write_rows
from touchstone_core.formats.mix import encode_turns
from touchstone_core.models import load_tokenizer
from touchstone_data_prep.mix.answers import UNUSED_REASONING
from touchstone_data_prep.mix.lengths import NO_TOOLS, REWRITTEN
from touchstone_eval.prompts.templates import chat_format

pytestmark = pytest.mark.slow

QWEN3, OLDER_QWEN3, LLAMA = "Qwen3-8B", "Qwen3-0.6B", "Llama-3.2-3B-Instruct"
R1, GPT_OSS = "DeepSeek-R1-Distill-Qwen-32B", "gpt-oss-120b"
SPECIAL = (
    "<|start_header_id|> <|end_header_id|> <|eot_id|> <｜User｜> <｜Assistant｜> <｜end▁of▁sentence｜> "
    "<|start|> <|message|> <|channel|> <|end|> <|return|> <|call|>"
)
TOOLS = [{"type": "function", "function": FUNCTION}]
CALLING = assistant("", tool_calls=[{"type": "function", "function": CALL}])
ROWS = {
    "plain": [user("What is ROE?"), assistant("Income over equity.")],
    "reasoned": [user("From 40 to 50?"), assistant("25%", reasoning_content="A gain of 10.")],
    "turns": [user("One?"), assistant("First."), user("Two?"), assistant("Second.")],
    "corrected": [user("10% of 250?"), assistant("52.", loss=False), user("Check."), assistant("25.")],
    "tools": [user("ACME?"), CALLING, {"role": "tool", "content": "12.5"}, assistant("It is 12.5.")],
    "tagged": [user("From 50 to 40?"), assistant("<think>\nA loss of 10.\n</think>\n\n-20%")],
}


@pytest.fixture(scope="module")
def tokenizer(shared_data):
    """Qwen2's real merges, with every template's marks."""
    tokenizer = load_tokenizer(shared_data / "qwen2/Qwen2-7B")
    tokenizer.add_tokens(SPECIAL.split(), special_tokens=True)
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    tokenizer.bos_token = "<|endoftext|>"
    return tokenizer


@pytest.fixture
def mixed(build, tokenizer, shared_data, tmp_path, monkeypatch):
    monkeypatch.setattr("touchstone_data_prep.mix.build.load_tokenizer", lambda _: tokenizer)

    def mixed(template, general=None, **values):
        chat = CHATML
        if template:
            tokenizer.chat_template = (
                shared_data / "chat-templates" / template / "chat_template.jinja"
            ).read_text()
            chat = chat_format(tokenizer, None)
        rows = [{"messages": turns, "tools": TOOLS * (name == "tools")} for name, turns in ROWS.items()]
        general = general or write_rows(tmp_path / "own.jsonl", rows)
        mix = build(general=[general], chat=chat, held_out_share=0, **values)
        mix.chat, [mix.counts], mix.ids, mix.taught = chat, mix.card.sources, {}, {}
        for row in mix.train:
            number = row["id"].partition(":")[2]
            name = list(ROWS)[int(number) - 1] if number.isdigit() else number
            pairs = encode_turns(chat, tokenizer, row["messages"], row.get("tools", ()))
            mix.ids[name] = [token for context, answer in pairs for token in context + answer]
            mix.taught[name] = [tokenizer.decode(answer) for _, answer in pairs]
        assert sum(map(len, mix.ids.values())) == mix.card.train_tokens
        return mix

    return mixed


@pytest.mark.parametrize("template", [QWEN3, OLDER_QWEN3, LLAMA, R1, GPT_OSS])
def test_a_row_begins_with_the_evaluations_prompt_and_is_the_templates_own_text(mixed, tokenizer, template):
    mix = mixed(template)
    for name, ids in mix.ids.items():
        turns, tools = ROWS[name], TOOLS if name == "tools" else None
        for thinking in (None, True) if name in ("reasoned", "tagged") else (None, True, False):
            prompt = mix.chat.model_copy(update={"thinking": thinking}).prompt_ids(
                tokenizer, turns[:-1], tools or ()
            )
            assert ids[: len(prompt)] == prompt, (name, thinking)
        # R1's template drops all reasoning, and gpt-oss's knows no tags.
        if template != R1 and (template, name) != (GPT_OSS, "tagged"):
            turns = [
                t | {"thinking": t["reasoning_content"]} if "reasoning_content" in t else t for t in turns
            ]
            today = datetime.fromisoformat(mix.chat.date).strftime
            own = tokenizer.apply_chat_template(turns, tools=tools, tokenize=False, strftime_now=today)
            assert ids == tokenizer.encode(own.rstrip(), add_special_tokens=False), name
    assert len(mix.ids) == len(ROWS) - (template == R1)
    assert "52" not in "".join(mix.taught["corrected"])


def test_qwen3_is_taught_its_thoughts_its_calls_and_earlier_answers(mixed):
    mix, empty = mixed(QWEN3), "<think>\n\n</think>\n\n"
    assert mix.taught["reasoned"] == ["<think>\nA gain of 10.\n</think>\n\n25%<|im_end|>"]
    assert mix.taught["turns"] == ["First.<|im_end|>", f"{empty}Second.<|im_end|>"]
    call = f"<tool_call>\n{json.dumps(CALL)}\n</tool_call><|im_end|>"
    assert mix.taught["tools"] == [call, f"{empty}It is 12.5.<|im_end|>"]
    assert mix.counts.dropped == {}


def test_r1_is_taught_to_close_the_thought_that_its_prompt_opens(mixed):
    mix, end = mixed(R1), "<｜end▁of▁sentence｜>"
    assert mix.taught["plain"] == [f"</think>\n\nIncome over equity.{end}"]
    assert mix.taught["reasoned"] == [f"A gain of 10.\n</think>\n\n25%{end}"]
    assert mix.taught["tagged"] == [f"A loss of 10.\n</think>\n\n-20%{end}"]
    assert (mix.counts.dropped, mix.counts.edits[REWRITTEN]) == ({NO_TOOLS: 1}, 1)


def test_gpt_oss_ends_a_call_with_a_token_of_its_own(mixed):
    call, answer = mixed(GPT_OSS).taught["tools"]
    assert (
        call.endswith('{"t": "ACME"}<|call|>')
        and answer == "<|channel|>final<|message|>It is 12.5.<|return|>"
    )


def test_what_a_template_cannot_hold_is_counted_and_said(mixed, capsys):
    mix = mixed(None)
    assert mix.taught["reasoned"] == ["25%<|im_end|>"]
    assert (mix.counts.dropped, mix.counts.edits[UNUSED_REASONING]) == ({NO_TOOLS: 1}, 1)
    said = capsys.readouterr().err
    assert UNUSED_REASONING in said and NO_TOOLS in said


def test_shortening_never_ends_a_row_on_a_bad_answer(mixed, tmp_path):
    turns = [*ROWS["plain"], *ROWS["corrected"][:3], assistant("9" * 300)]
    general = write_rows(tmp_path / "long.jsonl", [{"messages": turns}])
    mix = mixed(QWEN3, general, overlong="shorten", max_length=64)
    assert mix.taught == {"plain": ["<think>\n\n</think>\n\nIncome over equity.<|im_end|>"]}
