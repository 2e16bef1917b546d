"""Raw documents to Megatron token files: `build` runs the phases, and `blend` weights their result."""
