import pytest

from touchstone_core.gpus import find_gpu


@pytest.mark.parametrize(
    ("name", "memory", "teraflops"),
    [
        ("NVIDIA A100-SXM4-80GB", 80, 312),
        ("NVIDIA A100-PCIE-40GB", 40, 312),
        ("a100", 80, 312),
        ("a100_40gb", 40, 312),
        ("NVIDIA A800-SXM4-80GB", 80, 312),
        ("nvidia_h100_80gb_hbm3", 80, 989),
        ("NVIDIA H100 PCIe", 80, 756),
        ("NVIDIA H100 NVL", 93, 835),
        ("NVIDIA H200", 140, 989),
        ("h200_nvl", 140, 835),
    ],
)
def test_a_gpu_is_found_by_cudas_name_or_slurms(name, memory, teraflops):
    gpu = find_gpu(name)
    assert (gpu.memory_gib, gpu.peak_flops) == (memory, teraflops * 1e12)


@pytest.mark.parametrize(
    "name", ["NVIDIA RTX A1000", "NVIDIA A100-SXM4-40GB MIG 1g.5gb", "a100_3g.40gb", "a10", "gh200", "CPU"]
)
def test_other_cards_and_slices_are_unknown(name):
    assert find_gpu(name) is None
