"""Our PNG encoder, read back by OpenCV's libpng."""

import cv2
import numpy as np
import pytest

from groundtrace.io.images import encode_png


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(1, 1), (7, 13), (5, 1, 3), (9, 4, 3), (3, 6, 4)])
def test_any_values_come_back(shape, dtype):
    values = np.random.default_rng(0).integers(np.iinfo(dtype).max + 1, size=shape, dtype=dtype)[:, ::-1]
    decoded = cv2.imdecode(np.frombuffer(encode_png(values), np.uint8), cv2.IMREAD_UNCHANGED)
    if decoded.ndim == 3:
        decoded[..., :3] = decoded[..., 2::-1].copy()
    assert decoded.dtype == dtype
    assert np.array_equal(decoded, values)
