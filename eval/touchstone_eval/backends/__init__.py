"""The ways to run a model: transformers, vLLM and OpenAI-compatible APIs."""
