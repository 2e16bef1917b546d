# Fill in your cluster's names. `touchstone show one-gpu` prints what this profile inherits, and
# `touchstone show a100-4x8` a profile for several nodes.
# Keys and tokens do not belong here: export them in the shell that you submit from.
extends: one-gpu
partition: null  # the cluster's default
account: null
modules: []      # such as [cuda/12.8]
