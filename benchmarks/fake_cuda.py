"""Makes the training engine believe in a GPU, whose tensors have a device, a shape and a size but no values.

Import it first, in a process of its own: it patches PyTorch for good, in a way that only fits release 2.10.
"""

import ctypes
import os
import weakref
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

# Compiling needs a real card. Uncompiled, the same functions take a little more memory.
os.environ["TORCHDYNAMO_DISABLE"] = "1"

import torch
from megatron.core.tensor_parallel import random as megatron_random
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._tools.fake_collectives import create_fakework
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from touchstone_pretrain.engine import world

aten = torch.ops.aten
# What every fp32 or bf16 number reads as. It is finite, and within the tolerance of the kernels' check.
ANY_NUMBER = 0.01
_kept_alive = []


class Watch(TorchDispatchMode):
    """Counts operators and the bytes on the GPU, and notes calls that a real card would refuse."""

    def __init__(self):
        super().__init__()
        self.live = self.peak = 0
        self.calls, self.faults, self._sizes = Counter(), set(), {}

    def reset_peak(self):
        self.peak = self.live

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options = options or {}
        tensors = [each for each in tree_leaves((arguments, options)) if isinstance(each, torch.Tensor)]
        self.calls[operator] += 1
        self.faults.update(f"{operator}: {fault}" for fault in _faults(operator, arguments, tensors))
        if operator is aten._local_scalar_dense.default:
            return ANY_NUMBER if tensors[0].is_floating_point() else 1
        # PyTorch has no fake kernel for these.
        if operator is aten.addmm.dtype_out:
            return options["out"]
        if operator.namespace == "c10d" and any(
            word in str(operator) for word in ("coalesced", "send", "recv")
        ):
            return create_fakework(arguments, False)
        result = operator(*arguments, **options)
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and tensor.is_cuda:
                self._count(tensor.untyped_storage())
        return result

    def _count(self, storage):
        if id(storage) not in self._sizes:
            self._sizes[id(storage)] = storage.nbytes()
            self.live += storage.nbytes()
            self.peak = max(self.peak, self.live)
            weakref.finalize(storage, self._release, id(storage))

    def _release(self, key):
        self.live -= self._sizes.pop(key)


def _faults(operator, arguments, tensors):
    """What NCCL and the CUDA kernels demand beyond the fake ones, which already refuse mixed devices."""
    demands = {}
    if operator.namespace == "c10d":
        demands["a tensor is not contiguous"] = all(each.is_contiguous() for each in tensors)
    elif operator is aten._flash_attention_forward.default:
        query, key, value, bounds = arguments[:4]
        demands["the bounds are not int32"] = bounds.dtype == torch.int32
        demands["the heads are not bf16"] = {query.dtype, key.dtype, value.dtype} == {torch.bfloat16}
        demands["the rows are not [tokens, heads, size]"] = query.dim() == 3 and key.shape == value.shape
        demands["the heads do not fit"] = query.shape[1] % key.shape[1] == query.shape[2] % 8 == 0
    elif operator is aten.addmm.dtype_out:
        total, left, right = arguments[:3]
        demands["the types do not fit"] = left.dtype == right.dtype and total.dtype == arguments[3]
        demands["the shapes do not fit"] = (*left.shape, right.shape[1]) == (
            len(total),
            len(right),
            total.shape[1],
        )
    if demands:
        demands["a tensor is on the CPU"] = all(each.is_cuda for each in tensors)
    return [fault for fault, met in demands.items() if not met]


@contextmanager
def fake_gpu():
    watch = Watch()
    torch.cuda.reset_peak_memory_stats = watch.reset_peak
    torch.cuda.max_memory_allocated = torch.cuda.max_memory_reserved = lambda: watch.peak
    # The backward pass must stay on this thread to be watched.
    with FakeTensorMode(allow_non_fake_inputs=True), torch.autograd.set_multithreading_enabled(False), watch:
        yield watch


def _deny_a_cuda_context():
    """Autograd asks the driver whether the device has one: the fifth virtual method of `CUDAHooks`."""
    if not torch.__version__.startswith("2.10.") or not torch.version.cuda:
        raise SystemExit(f"The rehearsal needs PyTorch 2.10 built for CUDA, and this is {torch.__version__}.")
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"))
    get_hooks = library["_ZN2at6detail12getCUDAHooksEv"]
    get_hooks.restype = ctypes.c_void_p
    pointer = ctypes.c_void_p.from_address(get_hooks())
    # A copy of the table of methods, with the two words that precede it.
    table_type = ctypes.c_void_p * 96
    table = table_type.from_buffer_copy(table_type.from_address(pointer.value - 16))
    answer = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_int8)(lambda *_: False)
    table[2 + 4] = ctypes.cast(answer, ctypes.c_void_p)
    pointer.value = ctypes.addressof(table) + 16
    _kept_alive.extend([table, answer])


def _move_module(module, device, dtype):
    """`Module.to` swaps fake tensors, which fails on those that are being watched."""
    for part in module.modules():
        for name, old in list(part.named_parameters(recurse=False)):
            if (old.device, old.dtype) != (device, dtype):
                setattr(part, name, new := torch.nn.Parameter(old.detach().to(device, dtype)))
                vars(new).update({key: value for key, value in vars(old).items() if key not in vars(new)})
    return module


def _attend_as_on_an_a100(query, key, value, **_):
    """PyTorch's own choice of a kernel reads the card's properties."""
    if query.dtype == torch.float32:
        return aten._scaled_dot_product_efficient_attention(query, key, value, None, True, 0.0, True)[0]
    return aten._scaled_dot_product_flash_attention(query, key, value, 0.0, True)[0]


def _install():
    _deny_a_cuda_context()
    world.on_gpu = lambda: True
    state, real_tensor = torch.get_rng_state(), torch.tensor

    def nothing(*_, **__):
        return None

    torch.cuda.current_device = lambda: 0
    torch.cuda.get_device_name = lambda: "fake GPU"
    torch.cuda.current_stream = lambda *_, **__: torch.cpu.current_stream()
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.synchronize = torch.cuda.manual_seed = nothing
    megatron_random._set_cuda_rng_state = torch.set_rng_state = nothing
    megatron_random._get_cuda_rng_state = torch.cuda.get_rng_state = lambda *_, **__: state
    torch.get_rng_state = lambda: state
    torch.nn.Module.to = _move_module
    torch.nn.functional.scaled_dot_product_attention = _attend_as_on_an_a100
    torch.Tensor.tolist = lambda tensor: [ANY_NUMBER] * tensor.numel()
    # Megatron makes a CPU tensor from a list of GPU scalars, which is legal and reads each back.
    torch.tensor = lambda data, **options: real_tensor(tree_map_only(torch.Tensor, float, data), **options)
    torch.distributed.all_gather_object = lambda out, value: out.__setitem__(slice(None), [value] * len(out))


_install()
