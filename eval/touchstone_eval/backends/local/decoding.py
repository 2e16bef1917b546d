"""From the tokens that a model wrote to its reasoning and its answer, each within its own limit."""

from bisect import bisect_left
from collections.abc import Collection
from dataclasses import replace

from touchstone_eval.backends.model import Answer, before_stop
from touchstone_eval.prompts.reasoning import split_reasoning
from touchstone_eval.prompts.token_ids import Prompt, PromptEncoder


def decode_answer(
    encoder: PromptEncoder, prompt: Prompt, ids: list[int], stop_ids: Collection[int]
) -> Answer:
    question = prompt.question
    ended = bool(ids) and ids[-1] in stop_ids
    text = encoder.decode(ids[: len(ids) - ended], special=True)
    thought = split_reasoning(text, opened=encoder.opens_thought, cut=not ended)
    answer = Answer("", len(question.shots), question.cut, False, len(prompt.ids or ()), len(ids))
    start = 0
    if encoder.thinks or encoder.opens_thought:
        answer = replace(answer, reasoning_tokens=0)
    if thought:
        start = len(ids) if thought.end is None else _tokens_before(encoder, ids, thought.end)
        answer = replace(answer, reasoning=encoder.without_special(thought.reasoning), reasoning_tokens=start)
        if start > prompt.thinking_tokens or not (ended or thought.end):
            return replace(answer, reply_cut=True, reasoning_cut=True)
    if len(ids) > start + question.max_new_tokens:
        ids, ended = ids[: start + question.max_new_tokens], False
    if thought:
        rest = encoder.decode(ids[: len(ids) - ended], special=True)[thought.end :] if thought.end else ""
        text = encoder.without_special(rest or thought.answer)
    else:
        text = encoder.decode(ids[: len(ids) - ended], special=False)
    text, stopped = before_stop(text, prompt.stop_texts)
    return replace(answer, reply=text, reply_cut=not (ended or stopped), reply_tokens=len(ids))


def _tokens_before(encoder: PromptEncoder, ids: list[int], characters: int) -> int:
    return bisect_left(
        range(len(ids)), characters, key=lambda end: len(encoder.decode(ids[:end], special=True))
    )
