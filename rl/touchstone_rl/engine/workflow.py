"""One rank's work: TRL's GRPO on the questions that it is handed."""

import os
from collections.abc import Callable
from statistics import fmean
from typing import Any

import torch
import torch.distributed as dist

from touchstone_rl.engine.patches import Trainer

# isort: split
from datasets import Dataset
from trl import GRPOConfig

from touchstone_core.errors import Paused, TouchstoneError
from touchstone_core.models import load_tokenizer, read_model_shape
from touchstone_core.training.checkpoints import complete_checkpoints
from touchstone_core.training.deepspeed_config import bucket_size
from touchstone_core.training.supervisor import Supervisor
from touchstone_core.training.worker import warn_user
from touchstone_rl.arguments import grpo_arguments
from touchstone_rl.batches import step_prompts
from touchstone_rl.estimate import vllm_bytes
from touchstone_rl.job import Questions, RlJob

_FLAT_STEPS = 5
# Far more than rounding to bf16 explains.
_WIDEST_VLLM_GAP = 0.5


def train(job: RlJob) -> None:
    settings, questions = job.settings, job.open_questions()
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    shape, tokenizer = read_model_shape(job.base), load_tokenizer(job.base)
    tokenizer.chat_template = questions.chat_template
    bucket = bucket_size(shape)
    # Also joins the process group.
    arguments = GRPOConfig(**grpo_arguments(job, questions, ranks, bucket, gpu=torch.cuda.is_available()))
    if arguments.device.type == "cuda":
        card = torch.cuda.get_device_properties(arguments.device).total_memory
        arguments.vllm_gpu_memory_utilization = vllm_bytes(settings, shape, card) / card
    if not dist.is_initialized():
        dist.init_process_group("gloo")
    trainer = Trainer(
        questions,
        step_prompts(settings, len(questions), job.seed, rank, ranks),
        settings.shuffle_rewards,
        model=str(job.base),
        args=arguments,
        reward_funcs=_reward_function(questions),
        train_dataset=Dataset.from_dict({"prompt": range(len(questions))}),
        processing_class=tokenizer,
    )
    trainer.add_callback(_RlSupervisor(job, trainer, questions.stop_ids[0]))
    # As the first node sees it, which has cleared away damaged ones: others may have a stale listing.
    last = [max(complete_checkpoints(job.out), default=None)]
    dist.broadcast_object_list(last)
    trainer.train(resume_from_checkpoint=str(last[0].folder) if last[0] else None)
    dist.barrier()
    if trainer.state.global_step < settings.steps:
        raise Paused(
            f"RL stopped at step {trainer.state.global_step} of {settings.steps}, and saved. "
            "Run the same command to go on."
        )


def _reward_function(questions: Questions) -> Callable[..., list[float]]:
    def reward(
        prompts: list[int],
        completion_ids: list[list[int]],
        log_metric: Callable[[str, float], None],
        **_: Any,
    ) -> list[float]:
        verdicts = questions.verdicts(prompts, [list(ids) for ids in completion_ids])
        log_metric("unparsed_share", fmean(verdict.unparsed for verdict in verdicts))
        log_metric("cut_share", fmean(verdict.cut for verdict in verdicts))
        return [verdict.reward for verdict in verdicts]

    return reward


class _RlSupervisor(Supervisor):
    _flat_steps = 0

    def figures(self, step: int, logs: dict[str, float], seconds: float) -> dict[str, float]:
        gap = logs.get("sampling/sampling_logp_difference/mean")
        if gap is not None and gap > _WIDEST_VLLM_GAP:
            raise TouchstoneError(
                f"At step {step} vLLM's log-probabilities are {gap:.2f} a token from the trainer's, so it is "
                "not running the model that is trained. Nothing was saved from this step. Check that RL's "
                "environment has the versions in docs/rl.md, and that its vLLM supports this model."
            )
        self._flat_steps = self._flat_steps + 1 if logs["frac_reward_zero_std"] == 1 else 0
        if self._first and self._flat_steps == _FLAT_STEPS:
            warn_user(
                self._job.out,
                f"For {_FLAT_STEPS} steps, no group's replies have differed in reward, so RL learns nothing. "
                f"At step {step} the reward is {logs['reward']:.2f}, with {logs['cut_share']:.0%} of the "
                f"replies cut and {logs['unparsed_share']:.0%} unparsed. If the reward is low, tune on this "
                "way of answering first, or raise rl.max_new_tokens. If it is high, choose harder tasks.",
            )
        return {
            "reward": logs["reward"],
            "reply_tokens": logs["completions/mean_length"],
            "unparsed_share": logs["unparsed_share"],
            "cut_share": logs["cut_share"],
            "no_spread_share": logs["frac_reward_zero_std"],
            **({} if gap is None else {"vllm_gap": gap}),
        }
