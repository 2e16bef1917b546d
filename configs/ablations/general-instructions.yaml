# What do general instructions add to the benchmark's own train splits?
base: qwen2-0.5b
seeds: [0, 1, 2]
set:
  hooks.checkpoints: final
arms:
  with-general: {}
  without-general:
    mix.general: []
