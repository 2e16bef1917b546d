"""What runs inside a tuning process. Only this package imports LlamaFactory and DeepSpeed."""
