"""Time our pretraining step beside a plain transformers loop: same model, batch, device and process.

    python benchmarks/train_speed.py [--model FOLDER] [--json]

`time_ratio` is our time over the plain loop's, so lower is better. The plain loop has fused AdamW and SDPA,
and on a GPU fp32 weights under bf16 autocast. It does not keep packed documents apart.
"""

import argparse
import json
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import torch

from touchstone_core.models import ModelShape, read_model_shape
from touchstone_core.progress import warn
from touchstone_pretrain.check.random_inputs import (
    QWEN2_HALF_BILLION,
    write_random_corpus,
    write_random_model,
)
from touchstone_pretrain.job import PretrainJob
from touchstone_pretrain.model_config import read_pretrainable
from touchstone_pretrain.settings import PretrainSettings
from touchstone_pretrain.throughput import flops_per_token, mfu

GPU = torch.cuda.is_available()
SMOLLM2_135M = ModelShape(
    num_hidden_layers=30,
    hidden_size=576,
    intermediate_size=1536,
    num_attention_heads=9,
    num_key_value_heads=3,
    vocab_size=49_152,
    max_position_embeddings=8192,
    tie_word_embeddings=True,
)


def plain_step(base, settings):
    from transformers import AutoModelForCausalLM

    device = "cuda" if GPU else "cpu"
    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=settings.learning_rate, fused=True)

    def step(sequences):
        batches = torch.stack([each.tokens for each in sequences]).split(settings.micro_batch_size)
        for batch in batches:
            tokens = batch.to(device)
            with torch.autocast(device, torch.bfloat16, enabled=GPU):
                loss = model(tokens, labels=tokens, use_cache=False).loss
            (loss / len(batches)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), settings.max_gradient_norm)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def seconds(step, batch):
    """On a CPU, processor time over the threads, which other work on the machine disturbs less."""
    clock = time.perf_counter if GPU else lambda: time.process_time() / torch.get_num_threads()
    started = clock()
    step(batch)
    if GPU:
        torch.cuda.synchronize()
    return clock() - started


def measure(options, work):
    from touchstone_pretrain.engine.data import Batches
    from touchstone_pretrain.engine.kernels.comparison import confirm_kernels
    from touchstone_pretrain.engine.trainer import Trainer
    from touchstone_pretrain.engine.world import device_name, model_parallel, process_group

    settings = PretrainSettings(
        sequence_length=options.sequence_length,
        global_batch_size=options.batch_size,
        steps=options.steps + 1,
        precision="bf16" if GPU else "fp32",
    )
    base = options.model or work / "base"
    if not options.model:
        write_random_model(base, QWEN2_HALF_BILLION if GPU else SMOLLM2_135M)
    shape = read_model_shape(base)
    write_random_corpus(work / "corpus", shape.vocab_size, settings.tokens_per_step, settings.sequence_length)
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    config = read_pretrainable(base)
    with process_group(), ExitStack() as stack:
        kernels = confirm_kernels(config, settings, warn)
        stack.enter_context(model_parallel(settings, 0))
        data = Batches(PretrainJob(settings=settings, base=base, blend=work / "corpus", out=work, seed=0))
        trainer = Trainer(config, settings, kernels, data.steps, base)
        loops = (trainer.train_step, plain_step(base, settings))
        # In turns, so that both meet the same conditions. The first turn warms up.
        turns = [[seconds(loop, data.batch(step)) for loop in loops] for step in range(1, data.steps + 1)][1:]
    ours, plain = (settings.tokens_per_step / median(times) for times in zip(*turns, strict=True))
    return {
        "device": device_name(),
        "threads": torch.get_num_threads(),
        "parameters": shape.parameters,
        "precision": settings.precision,
        "transformer_engine": kernels.transformer_engine,
        "kernels": kernels.names,
        "tokens_per_step": settings.tokens_per_step,
        "tokens_per_second": ours,
        "plain_tokens_per_second": plain,
        "mfu": mfu(
            ours * flops_per_token(shape, settings.sequence_length), device_name(), settings.precision
        ),
        "time_ratio": median(one / other for one, other in turns),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--model", type=Path, help="a model's folder; default: random weights, 0.5B or on a CPU 135M"
    )
    parser.add_argument("--sequence-length", type=int, default=4096 if GPU else 256)
    parser.add_argument("--batch-size", type=int, default=8 if GPU else 2)
    parser.add_argument("--steps", type=int, default=10 if GPU else 4)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    # Gloo and DeepSpeed print to standard output, one of them from C++.
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    with tempfile.TemporaryDirectory() as work:
        result = measure(options, Path(work))
    lines = (
        f"{name}: {value:.4g}" if isinstance(value, float) else f"{name}: {value}"
        for name, value in result.items()
    )
    print(json.dumps(result) if options.json else "\n".join(lines), file=results, flush=True)


if __name__ == "__main__":
    main()
