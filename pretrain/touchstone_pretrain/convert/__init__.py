"""Between Hugging Face models and Megatron checkpoints."""
