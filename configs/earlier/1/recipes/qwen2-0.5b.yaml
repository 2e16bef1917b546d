# The same recipe for one GPU of 24 GB or more. All that differs from the 7B recipe is our choice.
extends: touchstone-gpt-7b
model:
  base: Qwen/Qwen2-0.5B
cluster: one-gpu
corpus:
  shards: 16
blend:
  token_budget: 1000000000
pretrain:
  sequence_length: 2048
  global_batch_size: 128
  tensor_parallel: 1
  learning_rate: 2.0e-5
mix:
  max_length: 2048
sft:
  global_batch_size: 64
  micro_batch_size: 2
  learning_rate: 2.0e-5
  save_every: 4000
eval:
  tasks: [touchstone]
local:
  gpus: 1
