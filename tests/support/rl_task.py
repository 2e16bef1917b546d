"""A task that GRPO can teach in seconds, and a tiny model that knows its labels but not which is right."""

import json
import random

import yaml

from touchstone_pipeline.stages.tiny_model import build_tiny_model

TASK = "moves"
INSTRUCTION = "Say up or down."
VERBS = {
    "up": ["rose", "grew", "climbed", "gained", "jumped", "soared", "surged", "rallied", "leapt", "swelled"],
    "down": ["fell", "shrank", "dropped", "lost", "slid", "sank", "dipped", "eased", "plunged", "slumped"],
}
FIRMS = {"train": ["Acme", "Birch", "Cedar", "Dune", "Elm", "Fjord"], "eval": ["Gale", "Heath"]}
ROWS = {"train": 240, "eval": 60}
RL = {
    "tasks": [TASK],
    "max_new_tokens": 4,
    "steps": 48,
    "samples": 4,
    "global_batch_size": 32,
    "micro_batch_size": 16,
    "learning_rate": 5e-4,
    "zero_stage": 0,
    "precision": "fp32",
    "gradient_checkpointing": False,
    "save_every": 12,
}


def rows_of(split):
    """The held-out rows are about other firms. Half of the rows have each label."""
    draws = random.Random(split)
    for number in range(ROWS[split]):
        label = list(VERBS)[number % 2]
        verb = VERBS[label][number // 2 % 10]
        text = f"{draws.choice(FIRMS[split])} {verb} by {number}"
        # Rows with one verb are right or wrong together, and the paired interval must know that.
        yield {"input": text, "output": label, "group": f"{split}-{verb}"}


def write_recipe(folder):
    """Returns the recipe's file. Its data and its model lie beside it."""
    (folder / "raw").mkdir(parents=True)
    for split in ROWS:
        (folder / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows_of(split))))
    task = {"id": TASK, "title": "Moves", "language": "en", "kind": "label", "labels": list(VERBS)}
    task |= {"metric": "accuracy", "columns": {"group": "group"}}
    task |= {"instruction": INSTRUCTION, "files": {split: f"{split}.jsonl" for split in ROWS}}
    (folder / "task.yaml").write_text(yaml.safe_dump(task))
    _write_guesser(folder / "guesser")
    recipe = {
        "model": {"base": str(folder / "guesser")},
        "data": {"raw": str(folder / "raw"), "own_tasks": [str(folder / "task.yaml")]},
        **dict.fromkeys(("pretrain", "sft")),
        "rl": RL,
        "eval": {"tasks": [TASK], "max_new_tokens": 4},
        "hooks": {"pick_best": False},
        "wandb": {"mode": "disabled"},
    }
    (folder / "moves.yaml").write_text(yaml.safe_dump(recipe))
    return folder / "moves.yaml"


def _write_guesser(out):
    """It is taught to write either label alike, and now and then the row's verb. So it reads, and guesses.

    Its turns end in a token that is not its tokenizer's end of text."""
    import torch
    from safetensors.torch import save_file
    from transformers import AutoModelForCausalLM, AutoTokenizer

    inputs = [row["input"] for row in rows_of("train")]
    words = "\n".join([INSTRUCTION, "user", "assistant", *VERBS, *VERBS["up"], *VERBS["down"]])
    # From smaller weights, it takes thousands of steps to begin to read.
    build_tiny_model(
        [*inputs, *[words] * 50], out, vocab_size=512, num_hidden_layers=1, initializer_range=0.1
    )
    tokenizer, model = AutoTokenizer.from_pretrained(out), AutoModelForCausalLM.from_pretrained(out)
    optimizer, draws = torch.optim.AdamW(model.parameters(), lr=3e-3), random.Random(0)
    turns = [f"<|im_start|>user\n{INSTRUCTION}\n{text}<|im_end|>\n<|im_start|>assistant\n" for text in inputs]
    said = torch.tensor([tokenizer.encode(f"up\ndown\n{text.split()[1]}")[::2] for text in inputs])
    ids, mask = tokenizer(turns, padding=True, padding_side="left", return_tensors="pt").values()
    end = tokenizer.convert_tokens_to_ids("<|im_end|>")
    for _ in range(400):
        rows = draws.sample(range(len(inputs)), 16)
        words = said[rows, draws.randrange(3), None]
        logits = model(
            torch.cat([ids[rows], words], 1), torch.cat([mask[rows], words > 0], 1), logits_to_keep=2
        ).logits.log_softmax(-1)
        first = logits[:, 0].gather(1, said[rows]) @ torch.tensor([0.4, 0.4, 0.2])
        (-first - logits[:, 1, end]).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    weights = {name: weight.data for name, weight in model.named_parameters()}
    save_file(weights, out / "model.safetensors", metadata={"format": "pt"})
