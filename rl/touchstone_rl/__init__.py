"""GRPO through TRL. It is handed its prompts and their rewards, and knows nothing of tasks."""
