# One GPU for training and one for evaluation, in the cluster's default partition.
stages:
  default: {cpus: 2, memory: 16G, time: "04:00:00"}
  pretrain: {gpus_per_node: 1, cpus: 8, memory: 48G, time: "24:00:00"}
  sft: {gpus_per_node: 1, cpus: 8, memory: 48G, time: "24:00:00"}
  rl: {gpus_per_node: 1, cpus: 8, memory: 48G, time: "24:00:00"}
  eval: {gpus_per_node: 1, cpus: 4, memory: 32G, time: "12:00:00"}
