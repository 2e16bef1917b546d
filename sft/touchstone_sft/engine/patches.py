"""What the engines need to run without a GPU. Never loaded where there is one."""

import os


def adapt_to_cpu() -> None:
    """Call before anything imports DeepSpeed."""
    os.environ["DS_ACCELERATOR"] = "cpu"
    # Accelerate would call the device "cpu:0", onto which `torch.load` cannot restore an optimizer.
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
    # Slurm sets it for whatever its configuration calls a GPU.
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    import deepspeed.ops

    # Else it silently compiles a C++ extension for minutes, which changes no result.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
