# Does a teacher's checked reasoning help, and are the rows that the student gets wrong enough?
base: numbers-7b
seeds: [0, 1, 2]
set:
  # Pretraining would take weeks for each seed.
  pretrain: null
  eval.perplexity: null
  eval.tasks: [finqa, convfinqa]
  hooks.checkpoints: final
  rl: null
  eval.method: generate
  eval.chain_of_thought: true
  distil.method: chain_of_thought
  distil.gold_programs: false
arms:
  without:
    distil: null
  all-rows: {}
  hard-rows:
    distil.student: {model: Qwen/Qwen2-7B-Instruct}
