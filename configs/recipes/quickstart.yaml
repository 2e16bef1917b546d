# The whole recipe in minutes, with no GPU and no download. A random model of 230,000 parameters learns a toy:
# model-written templates of each task type. Its scores show that the pipeline works, and nothing about finance.
model:
  base: tiny
data:
  raw: ${toy}
corpus:
  paths: ["${sample}/corpus"]
  shards: 2
  validation_share: 0.1
pretrain:
  sequence_length: 128
  global_batch_size: 8
  steps: 30
  learning_rate: 3.0e-3
  validation_sequences: 4
  validate_every: 10
  save_every: 15
mix:
  general: ["${sample}/instructions"]
  held_out_share: 0.02
  max_length: 512
sft:
  global_batch_size: 32
  micro_batch_size: 32
  steps: 600
  learning_rate: 6.0e-3
  # bf16 is slow on most CPUs.
  precision: fp32
  gradient_checkpointing: false
  save_every: 200
  llamafactory: {adam_beta2: 0.95}
eval:
  # One task of each of the eight types, in each language.
  tasks: [fpb, fomc, ner, finred, cfa, edtsum, finqa, djia, finfe, finnl, finese, finre, fineval-mc, finna,
          finqa-cn, astock]
  max_new_tokens: 32
