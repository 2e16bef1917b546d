"""The GPUs that estimates know: their memory and their peak speed."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    name: str
    memory_gib: int
    # Dense bf16 FLOPs a second, from NVIDIA's data sheets.
    peak_flops: float


A100 = Gpu("A100", 80, 312e12)
H100 = Gpu("H100", 80, 989e12)
H200 = Gpu("H200", 140, 989e12)
# The first pattern that matches holds. A name without a form factor or a size means the largest SXM card.
_GPUS = {
    r"a[18]00.*(?<!\d)40": Gpu("A100 40GB", 40, 312e12),
    r"a[18]00": A100,
    r"h[18]00.*pcie": Gpu("H100 PCIe", 80, 756e12),
    r"h100.*nvl": Gpu("H100 NVL", 93, 835e12),
    r"h200.*nvl": Gpu("H200 NVL", 140, 835e12),
    r"h[18]00": H100,
    r"h200": H200,
}


def find_gpu(name: str) -> Gpu | None:
    """By CUDA's name for a device or Slurm's for a GPU type. None for other cards, and for MIG slices."""
    name = name.lower()
    if re.search(r"mig|\dg\.\d+gb|rtx|a[18]000", name):
        return None
    return next((gpu for pattern, gpu in _GPUS.items() if re.search(rf"(?<![a-z\d]){pattern}", name)), None)
