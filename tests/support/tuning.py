"""Small mixes, and tuning done the plain way for the engines to be compared with."""

import json
import math

from touchstone_core.formats.chat import ChatFormat
from touchstone_core.training.log import read_log
from touchstone_data_prep.mix.build import build_mix
from touchstone_data_prep.mix.settings import MixSettings
from touchstone_sft.batches import step_batches

CHATML = ChatFormat(
    name="chatml",
    jinja=(
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    ),
    end_of_turn="<|im_end|>",
)


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return path


def read_rows(mix, split="train"):
    return [json.loads(line) for line in (mix / f"{split}.jsonl").read_bytes().splitlines()]


def make_mix(folder, tokenizer, sources, chat=CHATML, **settings):
    """`sources` maps names to rows."""
    general = [write_rows(folder / "input" / f"{name}.jsonl", rows) for name, rows in sources.items()]
    settings = MixSettings(general=general, **settings)
    build_mix(settings, data=None, tokenizer=tokenizer, chat=chat, seed=0, out=folder)
    return folder


def uneven_rows(count, topic="profit"):
    return [
        {
            "instruction": f"Net {topic} rose {n}%" + " 净利润" * (n % 4),
            "output": "yes" + ", neutral" * (n % 7),
        }
        for n in range(count)
    ]


def logged(out, field):
    return [value for record in read_log(out)[1] if (value := getattr(record, field)) is not None]


def weights(folder):
    from safetensors.torch import load_file

    return load_file(folder / "model.safetensors")


def answer_loss(model, tokenizer, rows, chat=CHATML):
    """The mean loss of the last answers' tokens, one row at a time and without padding."""
    import torch

    total, tokens = 0, 0
    for row in rows:
        prompt = chat.prompt_ids(tokenizer, row["messages"][:-1])
        answer = chat.answer_ids(tokenizer, row["messages"][-1]["content"])
        logits = model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1]
        total += torch.nn.functional.cross_entropy(logits.float(), torch.tensor(answer), reduction="sum")
        tokens += len(answer)
    return total / tokens


def load(folder):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    loader = AutoModelForCausalLM
    if (folder / "adapter_config.json").is_file():
        from peft import AutoPeftModelForCausalLM as loader
    return loader.from_pretrained(folder, dtype=torch.float32), AutoTokenizer.from_pretrained(folder)


def plain_tuning(job):
    """AdamW, warmup, cosine and clipping in a bare loop. Returns the model and what each step measured."""
    import torch

    model, tokenizer = load(job.base)
    settings, rows = job.settings, read_rows(job.mix)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0)
    steps, warmup = settings.steps, math.ceil(settings.steps / 10)
    history = {"loss": [], "gradient_norm": [], "learning_rate": []}
    for step, batch in enumerate(step_batches([1] * len(rows), steps, settings.global_batch_size, job.seed)):
        factor = (
            step / warmup
            if step < warmup
            else (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
        )
        optimizer.param_groups[0]["lr"] = settings.learning_rate * factor
        loss = answer_loss(model, tokenizer, [rows[index] for index in batch], job.chat)
        loss.backward()
        history["loss"].append(loss.item())
        history["gradient_norm"].append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
        history["learning_rate"].append(settings.learning_rate * factor)
        optimizer.step()
        optimizer.zero_grad()
    return model, history
