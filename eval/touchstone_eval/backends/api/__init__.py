"""A model at an OpenAI-compatible server."""
