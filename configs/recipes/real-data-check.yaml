# The quickstart's model on your own data: shows in minutes that every file goes through every stage.
#   touchstone run real-data-check --set data.raw=RAW --set corpus.paths=[TEXT] --set mix.general=[PAIRS]
model:
  base: tiny
data:
  raw: data/raw
corpus:
  paths: [data/corpus]
pretrain:
  sequence_length: 256
  global_batch_size: 8
  steps: 100
  learning_rate: 3.0e-3
  validation_sequences: 8
  validate_every: 25
  save_every: 50
mix:
  tasks: [fpb, fomc, finfe, fineval-mc]
  default_cap: 500
  held_out_cap: 20
  max_length: 768
sft:
  global_batch_size: 8
  steps: 100
  learning_rate: 3.0e-3
  save_every: 50
eval:
  tasks: [fpb, fomc, finfe, fineval-mc]
  limit: 100
  max_new_tokens: 8
local:
  cpu_processes: 2
