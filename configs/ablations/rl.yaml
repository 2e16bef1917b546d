# Does GRPO add to tuning, and is it the reward that does it?
base: numbers-7b
seeds: [0, 1, 2]
set:
  # Pretraining would take weeks for each seed.
  pretrain: null
  eval.perplexity: null
  eval.tasks: [finqa, convfinqa]
  hooks.checkpoints: final
arms:
  without:
    rl: null
  grpo: {}
  shuffled-rewards:
    rl.shuffle_rewards: true
