# Do programs beat direct answers, and must the model be tuned on them?
base: numbers-7b
seeds: [0, 1, 2]
set:
  # Pretraining would take weeks for each seed.
  pretrain: null
  eval.perplexity: null
  eval.tasks: [finqa, convfinqa]
  hooks.checkpoints: final
  rl: null
arms:
  direct-answers:
    distil: null
    eval.method: generate
  programs-asked:
    distil: null
  programs-taught: {}
