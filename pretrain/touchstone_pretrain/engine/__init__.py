"""What runs inside a training process. Only this package imports megatron."""

from touchstone_pretrain.engine import patches

patches.hide_broken_transformer_engine()
