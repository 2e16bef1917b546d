# Full tuning against LoRA, which wants about ten times the learning rate.
base: qwen2-0.5b
seeds: [0, 1, 2]
set:
  hooks.checkpoints: final
arms:
  full: {}
  lora:
    sft.method: lora
    sft.learning_rate: 2.0e-4
    # A base model has not learnt the chat template's end token, and adapters alone cannot teach it.
    sft.llamafactory.additional_target: embed_tokens,lm_head
