"""Chat templates: a tokenizer's own, those of the paper's Table 8, and plain text for base models."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from touchstone_core.errors import UserError, did_you_mean
from touchstone_core.formats.chat import ChatFormat
from touchstone_core.models import load_tokenizer

PLAIN = "plain"


@dataclass(frozen=True)
class _Template:
    """`user`, `cue`, `system` and `start` are Jinja expressions; `text` is the message's content."""

    user: str
    cue: str
    after_answer: str = "(eos_token or '') + '\\n'"
    system: str = "text + '\\n'"
    default_system: str = ""
    start: str = "bos_token or ''"
    # None is the tokenizer's end-of-text token.
    end_of_turn: str | None = None
    # Tokens without which the template is meant for another model.
    markers: tuple[str, ...] = ()
    # The text with which a model goes on to invent the next turn.
    next_turn: str | None = None

    @property
    def jinja(self) -> str:
        default = (
            f"{{% if messages[0].role != 'system' %}}{{% set text = '{self.default_system}' %}}"
            f"{{{{ {self.system} }}}}{{% endif %}}"
        )
        return (
            f"{{{{ {self.start} }}}}{default if self.default_system else ''}"
            "{% for message in messages %}{% set text = message.content %}"
            f"{{% if message.role == 'system' %}}{{{{ {self.system} }}}}"
            f"{{% elif message.role == 'user' %}}{{{{ {self.user} }}}}"
            f"{{% if not loop.last or add_generation_prompt %}}{{{{ {self.cue} }}}}{{% endif %}}"
            f"{{% else %}}{{{{ text + {self.after_answer} }}}}{{% endif %}}{{% endfor %}}"
        )


_CHATML = _Template(
    start="''",
    system="'<|im_start|>system\\n' + text + '<|im_end|>\\n'",
    default_system="You are a helpful assistant.",
    user="'<|im_start|>user\\n' + text + '<|im_end|>\\n'",
    cue="'<|im_start|>assistant\\n'",
    after_answer="'<|im_end|>\\n'",
    end_of_turn="<|im_end|>",
    markers=("<|im_start|>", "<|im_end|>"),
)
_IS_CHINESE = "text[:200] | select('ge', '一') | select('le', '鿿') | first is defined"
_TEMPLATES = {
    "chatml": _CHATML,
    "gpt-4o": _CHATML,
    "qwen2": _CHATML,
    "touchstone": _CHATML,
    "llama3": _Template(
        system="'<|start_header_id|>system<|end_header_id|>\\n\\n' + text | trim + '<|eot_id|>'",
        user="'<|start_header_id|>user<|end_header_id|>\\n\\n' + text | trim + '<|eot_id|>'",
        cue="'<|start_header_id|>assistant<|end_header_id|>\\n\\n'",
        after_answer="'<|eot_id|>'",
        end_of_turn="<|eot_id|>",
        markers=("<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"),
    ),
    # A turn is one text, in tuning too, so its first line is taken as the instruction.
    "fingpt": _Template(
        user="'Instruction: ' + text.replace('\\n', '\\nInput: ', 1) + '\\n'",
        cue="'Answer: '",
        next_turn="\nInstruction:",
    ),
    "finma": _Template(user="'Human: ' + text + '\\n'", cue="'Assistant:\\n'", next_turn="\nHuman:"),
    "cfgpt": _Template(user="text", cue="'\\n'"),
    "disc-finllm": _Template(
        start="''",
        system="text",
        user="'<reserved_102> ' + text",
        cue="'<reserved_103>'",
        after_answer="(eos_token or '')",
        next_turn="<reserved_102>",
    ),
    # No cue ends in a space, so an answer has the same tokens alone as after the cue.
    PLAIN: _Template(
        user="text",
        cue="'' if text.endswith('：') else '\\n' if text.endswith(':') "
        f"else '\\n答案：' if {_IS_CHINESE} else '\\nAnswer:\\n'",
        system="text + '\\n\\n'",
        after_answer="'\\n\\n'",
    ),
}
TEMPLATE_NAMES = list(_TEMPLATES)


def resolve_chat_format(
    tokenizer_folder: Path, name: str | None = None, *, remote_code: bool = False
) -> ChatFormat:
    """The template of that name, or for None the tokenizer's own."""
    return chat_format(load_tokenizer(tokenizer_folder, remote_code=remote_code), name)


def chat_format(tokenizer: Any, name: str | None) -> ChatFormat:
    if name is None:
        return _own_format(tokenizer)
    if name not in _TEMPLATES:
        raise UserError(f"No template is named '{name}'. {did_you_mean(name, TEMPLATE_NAMES)}")
    template = _TEMPLATES[name]
    for marker in template.markers:
        if len(tokenizer.encode(marker, add_special_tokens=False)) != 1:
            raise UserError(
                f"The template '{name}' needs the token {marker}, which {tokenizer.name_or_path} lacks. "
                "Choose the template that the model was tuned with, or 'plain' for a base model."
            )
    # Some tokenizers name a start token that their model was not trained to begin with.
    if not template.markers and tokenizer.encode("a")[0] != tokenizer.bos_token_id:
        template = replace(template, start="''")
    end_of_turn = template.end_of_turn or _end_of_text(tokenizer)
    return ChatFormat(name=name, jinja=template.jinja, end_of_turn=end_of_turn)


def next_turn_text(name: str | None) -> str | None:
    return _TEMPLATES[name].next_turn if name else None


def _own_format(tokenizer: Any) -> ChatFormat:
    if not tokenizer.chat_template:
        raise UserError(
            f"{tokenizer.name_or_path} has no chat template. Set template to one of "
            f"{', '.join(TEMPLATE_NAMES)}; 'plain' suits a base model."
        )
    # The end of a turn is the first special token after an answer. It is often not the end-of-text token.
    turns = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "Touchstone"}]
    try:
        jinja = tokenizer.get_chat_template()
        after = tokenizer.apply_chat_template(turns, tokenize=False).rpartition("Touchstone")[2].lstrip()
    except Exception as error:  # A template is a program, and can raise anything.
        raise UserError(
            f"The chat template of {tokenizer.name_or_path} fails ({error}). Set template to a named one."
        ) from None
    added = [token.content for token in tokenizer.added_tokens_decoder.values() if token.content.strip()]
    end_of_turn = max((token for token in added if after.startswith(token)), key=len, default=None)
    return ChatFormat(name="tokenizer", jinja=jinja, end_of_turn=end_of_turn or _end_of_text(tokenizer))


def _end_of_text(tokenizer: Any) -> str:
    if not tokenizer.eos_token:
        raise UserError(f"{tokenizer.name_or_path} has no end token: set eos_token in tokenizer_config.json.")
    return str(tokenizer.eos_token)
