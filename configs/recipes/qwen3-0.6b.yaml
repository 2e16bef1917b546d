# The recipe for one GPU of 24 GB or more, on Qwen3-0.6B.
extends: qwen2-0.5b
model:
  base: Qwen/Qwen3-0.6B-Base
sft:
  micro_batch_size: 1  # 2 would need 25 GB
