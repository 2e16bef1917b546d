# Real pretrained weights on two CPU cores: does the recipe teach a model something?
#   touchstone run smollm2-cpu --set data.raw=RAW --set corpus.paths=[TEXT]
model:
  base: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  raw: data/raw
corpus:
  paths: [data/corpus]
blend:
  # SmolLM2 knows little Chinese, and 25,000 tokens would not teach it any.
  language_shares: {en: 1, zh: 0}
  general_share: 0.2
pretrain:
  precision: fp32
  sequence_length: 256
  global_batch_size: 4
  micro_batch_size: 4
  steps: 24
  learning_rate: 1.0e-4
  validation_sequences: 2
  save_every: 12
  keep_last: 1
mix:
  tasks: [fpb]
  held_out_cap: 32
  max_length: 256
sft:
  precision: fp32
  # One process has nothing to shard.
  zero_stage: 0
  gradient_checkpointing: false
  global_batch_size: 16
  micro_batch_size: 4
  steps: 60
  learning_rate: 2.0e-4
  save_every: 20
  keep_last: 1
eval:
  tasks: [fpb]
  max_new_tokens: 24
hooks:
  checkpoints: final
  pick_best: false
cluster:
  stages:
    default: {gpus_per_node: 0, cpus: 2, memory: 12G}
