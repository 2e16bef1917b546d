# Run the commands in this folder: paths start at the working directory.
# `touchstone show recipe.yaml --resolved` adds what it inherits, and `touchstone plan recipe.yaml` checks it.
extends: qwen3-0.6b
name: my-model
cluster: cluster.yaml        # used by `touchstone submit`; `touchstone run` trains on this machine

data:
  own_tasks: [tasks/tickets.yaml]  # tuned on and scored, and kept out of the corpus
  added_tasks: []            # tasks that you think of later, which need no new pretraining
  # For the benchmark too, name the folder that `touchstone data fetch` fills. Then list what to use in
  # mix.tasks and eval.tasks, as in [touchstone, tickets].
  raw: null

corpus:
  # Folders of your documents. One with `general` in its name holds text that is not about finance.
  paths: [text]
blend:
  token_budget: null         # one pass over your text
  general_share: null        # such as 0.2, once you have general text
# pretrain: null             # without text of your own, leave pretraining out, and eval.perplexity with it

mix:
  general: []                # files of Alpaca, ShareGPT or `messages` rows

eval:
  general: null              # with data.raw, {rows: 1000} shows what the model forgets
