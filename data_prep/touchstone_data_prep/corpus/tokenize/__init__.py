"""From documents to Megatron's token files."""
