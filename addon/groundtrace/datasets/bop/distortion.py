"""Reading the lens in a camera's entry, under the names that datasets give it."""

import re
from functools import lru_cache
from typing import Any

from ...core.lens import NAMED_COEFFICIENTS, Lens, is_fisheye_model, parse_lens

# `dist_coeffs`, `cam_dist`, `distortion`, `D`, `k1` and the like; but not `distance`.
_COEFFICIENTS = re.compile(r"(cam_?)?(d|[kp][1-6]|dist(_?coef\w*)?|\w*distortion\w*)", re.IGNORECASE)
_MODEL = re.compile(r"cam(era)?_model|dist(ortion)?_(model|type)", re.IGNORECASE)
# With no coefficient, each of these is a pinhole. Any other model bends lines by itself.
_PINHOLES = re.compile(
    r"pinhole|linear|perspective|plumb_bob|rational|brown|radtan|opencv$|none|^$", re.IGNORECASE
)
_PINHOLE_PARAMETERS = 4


def lens_entries(entry: dict[str, Any]) -> dict[str, Any]:
    """The part of a camera's entry that speaks of its lens, even if only to say that it has none."""
    return {key: entry[key] for key in _lens_keys(tuple(entry))}


@lru_cache(maxsize=64)
def _lens_keys(keys: tuple[str, ...]) -> list[str]:
    return [key for key in keys if _MODEL.fullmatch(key) or _COEFFICIENTS.fullmatch(key)]


def read_lens(entry: dict[str, Any]) -> Lens | None:
    """The camera's lens, or None for a pinhole. Coefficients with no model are OpenCV's k1, k2, p1, p2, ...

    Raises:
        ValueError: Naming the lens, if it is none of OpenCV's.
    """
    models, coefficients = _statements(entry)
    bending = [model for model in models if not _PINHOLES.search(model)]
    if not bending and not _has_nonzero(coefficients):
        return None
    model = next(iter(bending or [model for model in models if "brown" in model.lower()]), None)
    stated = {key: value for key, value in coefficients.items() if _has_nonzero(value)}
    name = f"the camera model {model}" if bending else f"a lens distortion ({', '.join(stated)})"
    try:
        return parse_lens(_in_order(stated or coefficients, is_fisheye_model(model)), model)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _statements(entry: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """The names that the entry gives its model, and its coefficients by their key."""
    models = []
    coefficients = {}
    for key, value in lens_entries(entry).items():
        if not _MODEL.fullmatch(key):
            coefficients[key] = value
        elif isinstance(value, dict):
            inner_models, inner_coefficients = _statements(value)
            models += [str(value.get("projection_model_type", "")), *inner_models]
            coefficients |= inner_coefficients
            parameters = value.get("projection_params")
            if isinstance(parameters, list) and len(parameters) > _PINHOLE_PARAMETERS:
                coefficients["projection_params"] = parameters[_PINHOLE_PARAMETERS:]
        else:
            models.append(str(value or ""))
    return models, coefficients


def _in_order(coefficients: dict[str, Any], is_fisheye: bool) -> Any:
    """One list, from a key that holds them all or from a key for each."""
    names = ("k1", "k2", "k3", "k4") if is_fisheye else NAMED_COEFFICIENTS
    by_name = {key.lower(): value for key, value in coefficients.items()}
    if by_name.keys() <= set(names):
        values = [by_name.get(name, 0) for name in names]
        return values if any(values[5:]) else values[:5]
    first, *others = coefficients.values()
    if any(other != first for other in others):
        raise ValueError("several keys give it, and they differ")
    if isinstance(first, dict):
        return first["data"] if "data" in first else _in_order(_nonzero_only(first), is_fisheye)
    return first


def _nonzero_only(coefficients: dict[str, Any]) -> dict[str, Any]:
    if unknown := [key for key in coefficients if key.lower() not in NAMED_COEFFICIENTS]:
        raise ValueError(f"`{unknown[0]}` is none of OpenCV's coefficients")
    return {key: value for key, value in coefficients.items() if _has_nonzero(value)}


def _has_nonzero(value: Any) -> bool:
    if isinstance(value, dict):  # OpenCV's and ROS's matrices keep their numbers in `data`
        return _has_nonzero(value.get("data", list(value.values())))
    if isinstance(value, list):
        return any(map(_has_nonzero, value))
    if isinstance(value, str):  # a number in quotes
        return re.search("[1-9]", value) is not None
    return isinstance(value, int | float) and not isinstance(value, bool) and value != 0
