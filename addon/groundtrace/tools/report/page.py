"""Fills the templates of reports and scores. Jinja2 escapes every value, so text from a file stays text."""

import base64
import gzip
import hashlib
import io
import json
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import jinja2
import msgspec
import numpy as np

from ...core.camera import Box
from ...core.errors import InputError
from ...core.messages import count
from ...core.poses import Floats
from ...io.files import write_whole
from ..findings import KINDS, Finding
from ..overlay import class_color
from . import statistics
from .commands import shell_path
from .data_urls import png_url
from .dataset import ABOUT_A_SCENE, DISTRACTORS

_TEMPLATES = Path(__file__).with_name("templates")
_SCRIPTS = ("findings.js", "gallery.js", "player.js")
# How every report starts, those of earlier versions too.
_OPENING = (
    '<!doctype html><html lang="en"><head><meta charset="utf-8"><meta name="generator" content="groundtrace">'
)
_MOST_PACKED_BYTES = 3_000_000  # which hold about half a million findings
_FINDINGS_PACKED_AT_ONCE = 10_000
_VIEW_COLOR = (59, 125, 216)


def require_replaceable(out: Path) -> None:
    """Only a page of ours is overwritten."""
    if out.is_file():
        with out.open("rb") as file:
            if file.read(len(_OPENING)) == _OPENING.encode():
                return
    if out.exists():
        cause = "it exists and is no groundtrace report, so it is not overwritten"
        raise InputError(out, cause, "Choose another name")


def environment() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "number": "{:,.0f}".format,
        "percent": "{:.0%}".format,
        "of": count,
        "color": _css_color,
        "view_box": _view_box,
        "view_map": _view_map,
        "packed": _packed,
        "shell": shell_path,
        "complete": str,
    }
    templates.globals |= {
        "kinds": KINDS,
        "about_a_scene": ABOUT_A_SCENE,
        "bins": _bins,
        "statistics": statistics,
    }
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates


def write(out: Path, template: str, complete: Callable[[str], str] = str, **values: Any) -> None:
    """Writes a page, given the values that its template names.

    `complete` is applied to each piece of code in a message.
    """
    # The browser is told to run this script and no other.
    script = "\n".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    script_sha256 = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    templates = environment()
    templates.filters["complete"] = complete
    text = templates.get_template(template).render(values, script=script, script_sha256=script_sha256)
    write_whole(out, text.encode(errors="replace"))


def _css_color(class_id: int) -> str:
    if class_id == DISTRACTORS:
        return "#999"
    return "#{:02x}{:02x}{:02x}".format(*class_color(class_id))


def _view_box(box: Box) -> str:
    height, width = box.shape
    return f"{box.x0} {box.y0} {width} {height}"


def _view_map(views: Floats) -> str:
    """One pixel for each direction. Its opacity follows the count, and any view at all shows."""
    pixels = np.zeros((*views.shape, 4), dtype=np.uint8)
    pixels[..., :3] = _VIEW_COLOR
    pixels[..., 3] = np.where(views > 0, 30 + 225 * views / max(views.max(), 1), 0)
    return png_url(pixels)


def _bins(edges: Floats, counts: Floats, unit: str) -> list[tuple[str, int]]:
    """A histogram's bars, each with its name."""
    bars = []
    for (low, high), number in zip(pairwise(edges), counts, strict=True):
        if np.isinf(low):
            name = f"under {high:g}"
        elif np.isinf(high):
            name = f"over {low:g}"
        else:
            name = f"{low:g} to {high:g}"
        bars.append((f"{name} {unit}", int(number)))
    return bars


def _packed(findings: list[Finding]) -> str:
    """All findings as gzipped JSON lines in base64, or nothing if they are too many for a page."""
    buffer = io.BytesIO()
    with gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=6, mtime=0) as file:
        for start in range(0, len(findings), _FINDINGS_PACKED_AT_ONCE):
            batch = msgspec.to_builtins(findings[start : start + _FINDINGS_PACKED_AT_ONCE], enc_hook=str)
            file.write(json.dumps(batch, separators=(",", ":")).encode() + b"\n")
            if buffer.tell() > _MOST_PACKED_BYTES:
                return ""
    return base64.b64encode(buffer.getvalue()).decode()
