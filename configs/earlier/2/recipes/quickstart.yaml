# The whole recipe in minutes, with no GPU and no download: a random model of 230,000 parameters and a
# model-written sample. Its scores show the plumbing, not quality.
model:
  base: tiny
data:
  raw: ${sample}/benchmark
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
  held_out_share: 0.1
  max_length: 512
sft:
  global_batch_size: 8
  steps: 40
  learning_rate: 1.2e-2
  save_every: 20
eval:
  # One task of each of the eight types, in each language.
  tasks: [fpb, fomc, ner, finred, cfa, edtsum, finqa, djia, finfe, finnl, finese, finre, fineval-mc, finna,
          finqa-cn, astock]
  max_new_tokens: 16
local:
  cpu_processes: 2
