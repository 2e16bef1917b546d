"""The instruction mix: benchmark train splits and general instructions, ready for LlamaFactory."""
