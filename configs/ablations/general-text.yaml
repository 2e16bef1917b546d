# How much general text does pretraining need?
base: qwen2-0.5b
seeds: [0, 1, 2]
set:
  hooks.checkpoints: final
grid:
  blend.general_share: [0.2, 0, 0.5]
