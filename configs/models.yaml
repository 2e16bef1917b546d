# Dimensions from each model's config.json, so that `plan` and dry runs need no network.
Qwen/Qwen2-7B:
  num_hidden_layers: 28
  hidden_size: 3584
  intermediate_size: 18944
  num_attention_heads: 28
  num_key_value_heads: 4
  vocab_size: 152064
  max_position_embeddings: 131072
  tie_word_embeddings: false
Qwen/Qwen2-0.5B:
  num_hidden_layers: 24
  hidden_size: 896
  intermediate_size: 4864
  num_attention_heads: 14
  num_key_value_heads: 2
  vocab_size: 151936
  max_position_embeddings: 131072
  tie_word_embeddings: true
HuggingFaceTB/SmolLM2-135M-Instruct:
  num_hidden_layers: 30
  hidden_size: 576
  intermediate_size: 1536
  num_attention_heads: 9
  num_key_value_heads: 3
  vocab_size: 49152
  max_position_embeddings: 8192
  tie_word_embeddings: true
