# The recipe of merge_repair.py. The learning rate is twice smollm2-cpu's, and no general rows are mixed in.
model:
  base: HuggingFaceTB/SmolLM2-135M-Instruct
pretrain: null
mix:
  tasks: [fpb]
  held_out_cap: 16
  max_length: 256
sft:
  # Set fp32 on a CPU without bf16 instructions.
  precision: bf16
  zero_stage: 0
  gradient_checkpointing: false
  global_batch_size: 16
  micro_batch_size: 4
  steps: 30
  learning_rate: 4.0e-4
  save_every: 10
  keep_last: 1
merge:
  weights: [0.25, 0.5, 0.75, 1]
  rows: 100
eval:
  tasks: [fpb]
  limit: 500
  max_new_tokens: 24
  # GSM8K's solutions are cut short, so only the bits per byte mean anything.
  general: {tasks: [mmlu, gsm8k], rows: 24, shots: 0, max_new_tokens: 24}
hooks:
  checkpoints: last
  pick_best: false
