# The paper's recipe, taught to answer numeric questions with programs, and then reinforced on them.
# All that differs from the paper is our choice. RL needs an environment of its own: see docs/rl.md.
extends: touchstone-gpt-7b
distil:
  tasks: [finqa, convfinqa]
  method: program
  gold_programs: true  # the teacher answers only the rows that lack a right one
  teacher: {model: Qwen/Qwen3-14B, thinking: "off", context_tokens: 8192}
rl:
  tasks: [finqa, convfinqa]
  method: program
eval:
  method: program
