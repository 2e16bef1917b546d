"""Every change that RL makes to TRL and DeepSpeed. Import it before either."""

import os
import random
from typing import Any

import torch
from torch.utils.data import DataLoader

if not torch.cuda.is_available():
    os.environ["DS_ACCELERATOR"] = "cpu"
    # Accelerate would call the device "cpu:0", onto which `torch.load` cannot restore an optimizer.
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
    # Slurm sets it for whatever its configuration calls a GPU.
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    import deepspeed.ops

    # Else it silently compiles a C++ extension for minutes, which changes no result.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False

from trl import GRPOTrainer

from touchstone_rl.job import Questions


class Trainer(GRPOTrainer):  # type: ignore[misc]
    """Its prompts are the numbers of `questions`, and what a step draws depends on no earlier draw."""

    def __init__(
        self, questions: Questions, steps: list[list[int]], shuffle_rewards: bool, **arguments: Any
    ) -> None:
        self._questions, self._step_prompts, self._shuffle_rewards = questions, steps, shuffle_rewards
        super().__init__(**arguments)

    def get_train_dataloader(self) -> DataLoader[Any]:
        """TRL wants a step's prompts once for each micro batch. Its own order changes at a resume."""
        batches = [step for step in self._step_prompts for _ in range(self.args.gradient_accumulation_steps)]
        return DataLoader(self.train_dataset, batch_sampler=batches, collate_fn=list)

    def _tokenize_prompts(self, prompts: list[int]) -> tuple[list[list[int]], None, dict[str, Any]]:
        """TRL would apply the chat template with today's date, or add a second start token."""
        ids = {number: self._questions.prompt(number) for number in set(prompts)}
        return [ids[number] for number in prompts], None, {}

    def _generate_single_turn(self, *arguments: Any, **options: Any) -> tuple[list[list[int]], Any]:
        # vLLM runs in this process, and draws from the same generator.
        torch.manual_seed(self._draws(self.args.process_index).getrandbits(63))
        replies, log_probabilities = super()._generate_single_turn(*arguments, **options)
        # Without vLLM, TRL knows only the tokenizer's end token, and would train on the padding after others.
        return replies if self.use_vllm else [self._ended(reply) for reply in replies], log_probabilities

    def _ended(self, reply: list[int]) -> list[int]:
        ends = (place + 1 for place, token in enumerate(reply) if token in self._questions.stop_ids)
        return reply[: next(ends, None)]

    def _calculate_rewards(self, *arguments: Any) -> Any:
        """Every rank has all of the step's rewards here, and shuffles them alike."""
        rewards = super()._calculate_rewards(*arguments)
        if not self._shuffle_rewards:
            return rewards
        draws, size = self._draws("rewards"), self.num_generations
        groups = (draws.sample(range(start, start + size), size) for start in range(0, len(rewards), size))
        return rewards[[place for group in groups for place in group]]

    def _draws(self, purpose: object) -> random.Random:
        return random.Random(f"{self.args.seed}/{self.state.global_step}/{purpose}")

    def create_model_card(self, *arguments: Any, **options: Any) -> None:
        """The run writes its own."""
