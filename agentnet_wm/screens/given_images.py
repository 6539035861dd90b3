"""An image as a model gives it: an array, a tensor or a Pillow image."""

import math
import reprlib
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from agentnet_wm.screens.decoding import Pixels, rgb_pixels

_ROUNDING = 0.01  # by how much a float image may pass 0 or 1: more than half precision loses


def as_pixels(given: object) -> Pixels:
    """It raises `ValueError` with the reason."""
    pixels = rgb_pixels(given) if isinstance(given, Image.Image) else as_array(given)
    if pixels.ndim == 3 and pixels.shape[0] == 3 != pixels.shape[2]:
        pixels = pixels.transpose(1, 2, 0)
    is_float = pixels.dtype.kind == "f"
    if not (pixels.ndim == 3 and pixels.shape[2] == 3 and pixels.size and (is_float or pixels.dtype == np.uint8)):
        raise ValueError(
            "image should be a path, or an array [height, width, 3] of uint8 or of floats from 0 to 1; "
            f"found {described(given)}."
        )
    return np.ascontiguousarray(_levels(pixels) if is_float else pixels)


def _levels(floats: NDArray[Any]) -> Pixels:
    """Clipping would turn an image from -1 to 1, or from 0 to 255, into a wrong score."""
    low, high = float(floats.min()), float(floats.max())
    if math.isnan(low):
        raise ValueError("image holds NaN.")
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        raise ValueError(
            f"a float image should be from 0 to 1; found {low:.3g} to {high:.3g}. Rescale it, and clamp what is left."
        )
    return np.asarray(np.rint(floats.astype(np.float32).clip(0, 1) * 255), np.uint8)


def as_array(given: Any) -> NDArray[Any]:
    """An empty array, if it is none."""
    with suppress(TypeError, ValueError, RuntimeError):
        if hasattr(given, "detach"):  # a torch tensor may have a gradient, lie on a GPU, or be bfloat16
            given = given.detach().cpu()
            given = given.float() if given.is_floating_point() else given
        array = np.asarray(given)
        return array.astype(np.float32) if array.dtype.name == "bfloat16" else array
    return np.empty(0)


def described(given: Any) -> str:
    is_array = hasattr(given, "shape") and hasattr(given, "dtype")
    return f"{given.dtype} {list(given.shape)}" if is_array else reprlib.repr(given)
