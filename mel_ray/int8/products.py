"""The int8 matrix product that suits this CPU: oneDNN's on x86, ours with AVX2 alone, and ONNX Runtime's on ARM."""

import os
import platform
import sys
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mel_ray.int8.avx2 import packed_product, smallest_scales
from mel_ray.ragged import Floats

Bytes = NDArray[np.uint8]
Product = Callable[[Bytes], Floats]
Library = Callable[[Tensor, Tensor], Product]
"""From int8 weights and a scale for each of their rows to the function `(rows - ZERO) @ weights.T * scales`."""

ZERO = 128


def avx2(weights_OI: Tensor, scales_O: Tensor) -> Product:
    return packed_product(weights_OI, scales_O, ZERO)


def onednn(weights_OI: Tensor, scales_O: Tensor) -> Product:
    packed = torch.ops.onednn.qlinear_prepack(weights_OI, None)
    zeros_O = torch.zeros(len(weights_OI), dtype=torch.long)
    # Adding these afterwards is quicker than subtracting the zero point from the rows.
    offsets_O = -ZERO * weights_OI.sum(1, dtype=torch.float32) * scales_O
    return lambda rows: torch.ops.onednn.qlinear_pointwise(
        torch.from_numpy(rows), 1.0, 0, packed, scales_O, zeros_O, offsets_O, 1.0, 0, torch.float32, "none", [], ""
    ).numpy()


def onnx_runtime(weights_OI: Tensor, scales_O: Tensor) -> Product:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnx
    import onnxruntime

    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
        product (uint8[T, I] rows) => (float[T, O] out) {
            out = com.microsoft.MatMulIntegerToFloat(rows, weights, one, scales, zero)
        }
    """)
    constants = {
        "weights": weights_OI.T.numpy(),
        "scales": scales_O.numpy(),
        "one": np.float32(1),
        "zero": np.uint8(ZERO),
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    options = onnxruntime.SessionOptions()
    # Each product is a session with threads of its own, which must not spin while the next one works.
    options.intra_op_num_threads, options.enable_cpu_mem_arena = torch.get_num_threads(), False
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda rows: session.run(None, {"rows": rows})[0]


def best_library() -> Library | None:
    """None where float32 is likely to be faster: without AVX2, and on Apple's chips with their matrix unit."""
    if (capabilities := torch.cpu.get_capabilities()).get("avx2"):
        has_avx512 = capabilities.get("avx512_bw") and os.environ.get("ONEDNN_MAX_CPU_ISA") != "AVX2"
        return onednn if has_avx512 or largest_weight(onednn) == 127 else avx2
    return onnx_runtime if (sys.platform, platform.machine()) == ("linux", "aarch64") else None


@cache
def largest_weight(library: Library) -> int:
    """Without VNNI, x86 adds two products in 16 bits, which overflows unless weights keep to 7 bits.

    Trying the worst case is surer than the CPU's flags, since a library may be told not to use them all.
    """
    size = 64
    product = library(torch.full((size, size), 127, dtype=torch.int8), torch.ones(size))
    return 127 if (product(np.full((size, size), 255, np.uint8)) == (255 - ZERO) * 127 * size).all() else 63


def quantise_weights(library: Library, weights_OI: Tensor) -> tuple[Tensor, Tensor]:
    """What the library takes: the largest integers with which it is exact, and their scales."""
    scales_O = weights_OI.abs().amax(1).clamp(min=1e-12) / largest_weight(library)
    if library is avx2:
        scales_O = scales_O.maximum(smallest_scales(weights_OI))
    return (weights_OI / scales_O[:, None]).round_().to(torch.int8), scales_O
