# How much of a score comes from evaluation rows that also occur in the train splits?
base: qwen2-0.5b
seeds: [0, 1, 2]
set:
  hooks.checkpoints: final
arms:
  removed:
    mix.keep_leaked: false
  kept:
    mix.keep_leaked: true
