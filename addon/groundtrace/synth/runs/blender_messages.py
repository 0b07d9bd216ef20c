"""The arguments and results of a Blender's tasks, as a file in the private folder that both sides share."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

FILE = "message.pickle"


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Blender may have numpy 1, which cannot load what numpy 2 pickles."""
        if isinstance(value, np.ndarray):
            return np.ndarray, (
                value.shape,
                value.dtype.str,
                pickle.PickleBuffer(np.ascontiguousarray(value).data),
            )
        if isinstance(value, np.generic):
            return type(value.item()), (value.item(),)
        return NotImplemented


def write(path: Path, value: object) -> None:
    try:
        with path.open("wb") as file:
            _Pickler(file, protocol=5).dump(value)
    except OSError as error:
        error.filename = path  # a failed write names none, and this disk need not be the run's
        raise


def read(path: Path) -> Any:
    with path.open("rb") as file:
        value = pickle.load(file)
    path.unlink()
    return value
