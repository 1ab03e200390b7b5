"""The fastest form of each matrix product, for a traced update."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

_THIN = 4  # rows or columns, up to which a sum is faster than a library's matrix product
_REPAYS_A_CALL_TO_PYTHON = 6_000_000  # multiplications


def _product(left: Tensor, right: Tensor) -> Any:
    (members, rows, inner), columns = left.shape, right.shape[2]
    if left.dtype != torch.float32 or not left.is_cpu:
        return NotImplemented
    if min(rows, inner, columns) <= _THIN:
        return (left.unsqueeze(3) * right.unsqueeze(1)).sum(2)
    if members * rows * inner * columns >= _REPAYS_A_CALL_TO_PYTHON and numpy_is_faster():
        return torch.ops.saferl.numpy_product(left, right)
    return NotImplemented


# Written so, a layer's bias and activation fuse, and its last thin product with them.
FASTER_PRODUCTS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.bmm.default: _product,
    torch.ops.aten.baddbmm.default: lambda bias, left, right: torch.bmm(left, right) + bias,
}


def numpy_is_faster() -> bool:
    """torch's MKL keeps its best kernels for Intel's processors, and NumPy's OpenBLAS does not."""
    return torch.backends.mkl.is_available() and "AMD" in torch.cpu.get_capabilities()["cpu_name"]


def _empty_product(left: Tensor, right: Tensor) -> Tensor:
    return left.new_empty(*left.shape[:2], right.shape[2])


def _numpy_product(left: Tensor, right: Tensor) -> Tensor:
    product = _empty_product(left, right)
    np.matmul(left.numpy(), right.numpy(), out=product.numpy())
    return product


_LIBRARY = torch.library.Library("saferl", "DEF")
_LIBRARY.define("numpy_product(Tensor left, Tensor right) -> Tensor")
_LIBRARY.impl("numpy_product", _numpy_product, "CPU")
_LIBRARY.impl("numpy_product", _empty_product, "Meta")


def on_one_thread() -> AbstractContextManager[Any]:
    """More would take the cores of other trials, and could change the rounding."""
    return _blas().limit(limits=1)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
