# Run the commands in this folder: paths start at the working directory.
# `touchstone show qwen3-0.6b` prints what this recipe inherits, and `touchstone plan recipe.yaml` checks it.
extends: qwen3-0.6b
name: my-model
cluster: cluster.yaml        # used by `touchstone submit`; `touchstone run` trains on this machine

data:
  # Your own tasks. For the benchmark too, run `touchstone data fetch --out tasks`.
  raw: tasks

corpus:
  # Folders of your documents. One with `general` in its name holds text that is not about finance.
  paths: [text]
blend:
  token_budget: 100000000
  general_share: null        # such as 0.2, once you have general text
# pretrain: null             # without text of your own, leave pretraining out, and eval.perplexity with it

mix:
  tasks: [tickets]           # whose train rows are tuned on; suites such as touchstone work too
  general: []                # files of Alpaca, ShareGPT or `messages` rows

eval:
  tasks: [tickets]
