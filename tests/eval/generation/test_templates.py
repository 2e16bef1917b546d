"""Chat templates and token-level fitting, with real tokenizers."""

import copy

import pytest

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Row
from touchstone_core.models import load_tokenizer
from touchstone_eval.prompts.question import Question
from touchstone_eval.prompts.templates import TEMPLATE_NAMES, chat_format, resolve_chat_format
from touchstone_eval.prompts.token_ids import PromptEncoder
from touchstone_eval.settings import ModelSettings

pytestmark = pytest.mark.slow

ONE_TURN = Question("", "Do.", "Text", 8).messages
WITH_SHOT = Question("", "Do.", "Text", 8, shots=(("Do.\nOne", "Yes"),)).messages
CHATML = (
    "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
    "<|im_start|>user\nDo.\nText<|im_end|>\n<|im_start|>assistant\n"
)
FORMS = {
    **dict.fromkeys(("chatml", "gpt-4o", "qwen2", "touchstone"), CHATML),
    "llama3": "<s><|start_header_id|>user<|end_header_id|>\n\nDo.\nText<|eot_id|>"
    "<|start_header_id|>assistant<|end_header_id|>\n\n",
    "fingpt": "<s>Instruction: Do.\nInput: Text\nAnswer: ",
    "finma": "<s>Human: Do.\nText\nAssistant:\n",
    "cfgpt": "<s>Do.\nText\n",
    "disc-finllm": "<reserved_102> Do.\nText<reserved_103>",
    "plain": "<s>Do.\nText\nAnswer:\n",
}


@pytest.fixture(scope="module")
def tiny(tiny_model):
    return load_tokenizer(tiny_model)


@pytest.fixture(scope="module")
def llama_like(tiny):
    """Like Llama's, it adds a start token of its own accord."""
    tokenizer = copy.deepcopy(tiny)
    tokenizer.add_special_tokens({"bos_token": "<s>"})
    tokenizer.add_tokens(["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"], special_tokens=True)
    tokenizer.add_bos_token = True
    assert tokenizer.encode("a")[0] == tokenizer.bos_token_id
    return tokenizer


@pytest.mark.parametrize("name", TEMPLATE_NAMES)
def test_each_named_template_has_its_form_and_at_most_one_start_token(llama_like, name):
    chat = chat_format(llama_like, name)
    assert chat.render(llama_like, ONE_TURN) == FORMS[name]
    assert chat.prompt_ids(llama_like, ONE_TURN).count(llama_like.bos_token_id) == FORMS[name].count("<s>")
    shot = chat.render(llama_like, WITH_SHOT[:1]) + "Yes" + ("\n\n" if name == "plain" else chat.end_of_turn)
    assert chat.render(llama_like, WITH_SHOT).startswith(shot)


def test_a_start_token_that_the_tokenizer_does_not_add_is_not_written(llama_like):
    tokenizer = copy.deepcopy(llama_like)
    tokenizer.add_bos_token = False
    assert chat_format(tokenizer, "plain").render(tokenizer, ONE_TURN).startswith("Do.")


def test_chatml_is_qwen2s_own_template(shared_data):
    qwen2 = load_tokenizer(shared_data / "qwen2" / "Qwen2-7B")
    own, named = chat_format(qwen2, None), chat_format(qwen2, "qwen2")
    # The base model's template leaves the full stop out of its default system message; Instruct's has it.
    messages = [{"role": "system", "content": "Be brief."}, *WITH_SHOT]
    assert own.prompt_ids(qwen2, messages) == named.prompt_ids(qwen2, messages)
    assert named.prompt_ids(qwen2, ONE_TURN)[0] == qwen2.convert_tokens_to_ids("<|im_start|>")
    assert (own.end_of_turn, qwen2.eos_token) == ("<|im_end|>", "<|endoftext|>")


def test_llama3_is_llamafactorys_form(llama_like):
    from llamafactory.data.template import TEMPLATES

    theirs, _ = TEMPLATES["llama3"].encode_oneturn(
        llama_like, [*WITH_SHOT, {"role": "assistant", "content": "No"}]
    )
    assert chat_format(llama_like, "llama3").prompt_ids(llama_like, WITH_SHOT) == theirs


def test_plain_text_cues_the_answer_in_the_questions_language(tiny):
    def render(text):
        return chat_format(tiny, "plain").render(tiny, [{"role": "user", "content": text}])

    assert [render(text) for text in ("净利润？", "题目\n答案：", "Sum?\nAnswer:")] == [
        "净利润？\n答案：",
        "题目\n答案：",
        "Sum?\nAnswer:\n",
    ]


def test_a_missing_or_foreign_template_is_refused_with_the_cure(tiny):
    with pytest.raises(UserError, match=r"needs the token <\|start_header_id\|>"):
        chat_format(tiny, "llama3")
    bare = copy.deepcopy(tiny)
    bare.chat_template = None
    with pytest.raises(UserError, match=r"has no chat template.*'plain' suits a base model"):
        chat_format(bare, None)


def test_evaluation_gives_the_ids_that_tuning_trains_on(tiny, tiny_model):
    row = Row(id="1", instruction="Sentiment?", input="净利润 rose", output="")
    trained = resolve_chat_format(tiny_model).prompt_ids(tiny, [{"role": "user", "content": row.prompt}])
    assert (
        PromptEncoder(tiny, ModelSettings(), 256).fit(Question("", row.instruction, row.input, 8)).ids
        == trained
    )


@pytest.mark.parametrize(("filler", "context_tokens"), [(5000, 256), (2000, 1024)])
def test_an_over_long_prompt_keeps_its_instruction_question_and_template(tiny, filler, context_tokens):
    question = Question("", "Answer the question.", "profit " * filler + "\nQuestion: what is the rate?", 16)
    prompt = PromptEncoder(tiny, ModelSettings(), context_tokens).fit(question)
    text = tiny.decode(prompt.ids)
    assert prompt.question.cut
    assert context_tokens - 30 < len(prompt.ids) <= context_tokens - 16
    assert text.startswith("<|im_start|>user\nAnswer the question.\nprofit")
    assert text.endswith("\nQuestion: what is the rate?<|im_end|>\n<|im_start|>assistant\n")


def test_a_reply_as_long_as_the_context_is_refused(tiny):
    with pytest.raises(UserError, match="leaves no room for a prompt"):
        PromptEncoder(tiny, ModelSettings(), 64).fit(Question("", "Do.", "Text", 64))


def test_a_label_that_starts_another_must_end_to_win(tiny):
    def choice_texts(*choices):
        return [
            tiny.decode(ids)
            for ids in PromptEncoder(tiny, ModelSettings(), 64)
            .fit(Question("", "", "x", 8, choices=choices))
            .choice_ids
        ]

    assert choice_texts("1", "2") == ["1", "2"]
    assert choice_texts("1", "10") == ["1<|im_end|>", "10<|im_end|>"]
