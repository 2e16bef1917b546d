# The paper's recipe on Qwen3-8B. The paper's own model is Qwen2-7B; all that differs here is our choice.
extends: touchstone-gpt-7b
model:
  base: Qwen/Qwen3-8B-Base
pretrain:
  recompute_layers: 8  # of 36, to fit 80 GB cards without tensor parallelism
