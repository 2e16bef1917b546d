# Does continued pretraining add anything to tuning alone?
base: qwen2-0.5b
seeds: [0, 1, 2]
set:
  hooks.checkpoints: final
  # The arm without pretraining has no corpus to hold text out from.
  eval.perplexity: null
arms:
  with-pretraining: {}
  without-pretraining:
    pretrain: null
