# Dimensions from each model's config.json, so that `plan` and dry runs need no network.
Qwen/Qwen2-7B:
  model_type: qwen2
  num_hidden_layers: 28
  hidden_size: 3584
  intermediate_size: 18944
  num_attention_heads: 28
  num_key_value_heads: 4
  vocab_size: 152064
  max_position_embeddings: 131072
  tie_word_embeddings: false
Qwen/Qwen2-0.5B:
  model_type: qwen2
  num_hidden_layers: 24
  hidden_size: 896
  intermediate_size: 4864
  num_attention_heads: 14
  num_key_value_heads: 2
  vocab_size: 151936
  max_position_embeddings: 131072
  tie_word_embeddings: true
Qwen/Qwen3-8B:
  model_type: qwen3
  num_hidden_layers: 36
  hidden_size: 4096
  intermediate_size: 12288
  num_attention_heads: 32
  num_key_value_heads: 8
  head_dim: 128
  vocab_size: 151936
  max_position_embeddings: 40960
  tie_word_embeddings: false
Qwen/Qwen3-8B-Base:
  model_type: qwen3
  num_hidden_layers: 36
  hidden_size: 4096
  intermediate_size: 12288
  num_attention_heads: 32
  num_key_value_heads: 8
  head_dim: 128
  vocab_size: 151936
  max_position_embeddings: 32768
  tie_word_embeddings: false
Qwen/Qwen3-0.6B:
  model_type: qwen3
  num_hidden_layers: 28
  hidden_size: 1024
  intermediate_size: 3072
  num_attention_heads: 16
  num_key_value_heads: 8
  head_dim: 128
  vocab_size: 151936
  max_position_embeddings: 40960
  tie_word_embeddings: true
Qwen/Qwen3-0.6B-Base:
  model_type: qwen3
  num_hidden_layers: 28
  hidden_size: 1024
  intermediate_size: 3072
  num_attention_heads: 16
  num_key_value_heads: 8
  head_dim: 128
  vocab_size: 151936
  max_position_embeddings: 32768
  tie_word_embeddings: true
meta-llama/Llama-3.1-8B:
  model_type: llama
  num_hidden_layers: 32
  hidden_size: 4096
  intermediate_size: 14336
  num_attention_heads: 32
  num_key_value_heads: 8
  vocab_size: 128256
  max_position_embeddings: 131072
  tie_word_embeddings: false
meta-llama/Llama-3.2-1B:
  model_type: llama
  num_hidden_layers: 16
  hidden_size: 2048
  intermediate_size: 8192
  num_attention_heads: 32
  num_key_value_heads: 8
  head_dim: 64
  vocab_size: 128256
  max_position_embeddings: 131072
  tie_word_embeddings: true
HuggingFaceTB/SmolLM2-135M-Instruct:
  model_type: llama
  num_hidden_layers: 30
  hidden_size: 576
  intermediate_size: 1536
  num_attention_heads: 9
  num_key_value_heads: 3
  vocab_size: 49152
  max_position_embeddings: 8192
  tie_word_embeddings: true
