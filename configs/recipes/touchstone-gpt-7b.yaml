# Touchstone-GPT (arXiv 2411.06272, section 4.1). "paper" marks what the paper states, "ours" what it leaves open.
# The paper gives one set of optimizer settings and does not say for which stage; both stages use them here.
model:
  base: Qwen/Qwen2-7B          # paper: Qwen-2; the base and not the Instruct model is our reading
  template: null               # paper: Qwen's ChatML, which the tokenizer carries
cluster: a100-4x8              # paper: 4 DGX servers with 8 A100s each
data:
  raw: data/raw
corpus:
  paths: [data/corpus]         # yours: the paper's corpus was not released
  shards: 256                  # ours
  decontaminate: true          # ours
blend:
  token_budget: 100000000000   # paper: 100B tokens
  general_share: 0.2           # ours: the paper mixes in general text and gives no share
pretrain:
  learning_rate: 1.0e-5        # paper: AdamW, cosine
  warmup_ratio: 0.1            # paper
  precision: bf16              # paper
  sequence_length: 4096        # ours; packing is the paper's
  global_batch_size: 1024      # ours: 4.2M tokens a step
  micro_batch_size: 1          # ours; accumulation is the paper's
  tensor_parallel: 1           # ours, for 32 cards of 80 GB; 2 for 8 of them, 4 for 40 GB
  max_tensor_parallel: 2       # ours, for a trial with a batch of 16
  pipeline_parallel: 1         # ours
  transformer_engine: null     # ours: used where installed; true refuses to train without it
  recompute_layers: 0          # ours: the paper recomputes, which changes memory and not the result
  weight_decay: 0.1            # ours
  save_every: 1000             # ours
  validate_every: 250          # ours
mix:
  tasks: null                  # paper: the benchmark's train splits
  general: [data/instructions] # paper: Alpaca-GPT4 (Peng et al., 2023)
  keep_leaked: false           # ours: the paper mentions no removal of evaluation rows; true follows it
  max_length: 4096             # ours
sft:
  method: full                 # ours: the paper mentions no adapters
  zero_stage: 1                # paper; 2 for 40 GB cards
  learning_rate: 1.0e-5        # paper: AdamW, cosine
  warmup_ratio: 0.1            # paper
  precision: bf16              # paper
  gradient_checkpointing: true # paper
  global_batch_size: 128       # ours
  micro_batch_size: 1          # ours; 2 is a little quicker, and needs 32 cards of 80 GB
  epochs: 3                    # ours
  save_every: 1000             # ours
eval:
  tasks: [touchstone, fineval] # paper: Golden Touchstone, greedy; FinEval in full is ours
  perplexity: {}               # ours
  general:                     # ours: a fixed sample of MMLU, CMMLU and GSM8K, to show forgetting
    rows: 1000
    required: false            # without their data, warn and go on
hooks:
  untuned:                     # ours: models before tuning follow no instructions
    template: plain
    shots: 3
    method: likelihood
