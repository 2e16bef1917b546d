# recipe.yaml with a tiny random model and a few steps. It puts your files through every stage on a CPU, so
# that their faults show before you take a GPU.
extends: recipe.yaml
model:
  base: tiny
corpus:
  shards: 1
pretrain:
  precision: fp32
  sequence_length: 64
  global_batch_size: 8
  steps: 10
  learning_rate: 3.0e-3
  validation_sequences: 2
sft:
  precision: fp32
  zero_stage: 0
  global_batch_size: 8
  steps: 30
  learning_rate: 5.0e-3
eval:
  limit: 20
  max_new_tokens: 16
hooks:
  checkpoints: final
wandb:
  mode: disabled
local:
  gpus: null
