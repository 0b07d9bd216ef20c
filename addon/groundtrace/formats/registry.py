"""The export formats by name, ours and other packages', and the options that each of them takes."""

import importlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from importlib.metadata import entry_points
from typing import Any

import msgspec

from ..core.errors import InputError, SetupError
from ..core.messages import command, flag
from ..core.options import Options, build_options, every_option
from ..datasets.options import Selection
from ..labelling.options import MaskOptions
from .base import Format
from .options import ExportOptions

ENTRY_POINT_GROUP = "groundtrace.formats"

_BUILT_IN = {
    "bop": "bop:BopFormat",
    "bop-challenge": "bop_challenge:BopChallengeFormat",
    "bop-webdataset": "bop_webdataset:BopWebdatasetFormat",
    "coco": "coco:CocoFormat",
    "yolo": "yolo:YoloFormat",
    "yolo-seg": "yolo:YoloSegFormat",
    "yolo-obb": "yolo:YoloObbFormat",
    "yolo-pose": "yolo:YoloPoseFormat",
    "pack": "pack:PackFormat",
    "tracks": "tracks:TracksFormat",
    "tapvid3d": "tapvid3d:Tapvid3dFormat",
}


def format_names() -> list[str]:
    others = {point.name.lower() for point in entry_points(group=ENTRY_POINT_GROUP)}
    return [*_BUILT_IN, *sorted(others - _BUILT_IN.keys())]


def find_format(name: str) -> type[Format]:
    """Imports that format alone, so that another package's broken one stops no other export."""
    if name in _BUILT_IN:
        module, _, attribute = _BUILT_IN[name].partition(":")
        return getattr(importlib.import_module(f".{module}", __package__), attribute)
    for point in entry_points(group=ENTRY_POINT_GROUP):
        if point.name.lower() == name.lower():
            remedy = "Fix or upgrade the package that provides it"
            try:
                found = point.load()
            except Exception as error:  # importing runs that package's own code
                raise SetupError(point.value, f"the format cannot be loaded ({error!r})", remedy) from error
            if not (isinstance(found, type) and issubclass(found, Format)):
                raise SetupError(point.value, "it is not derived from groundtrace.ImageFormat", remedy)
            return found
    raise InputError("format", f"{name!r} is unknown", f"Choose from {', '.join(format_names())}")


def _as_json(options: Options) -> dict[str, Any]:
    values = asdict(options)
    if "classes" in values:
        values["classes"] = [str(name) for name in values["classes"]]
    if "channels" in values:
        values["channels"] = sorted(set(values["channels"]))
    if "selection" in values:
        values["selection"] = {
            kind: [str(name) for name in names] for kind, names in values["selection"].items()
        }
    return msgspec.json.decode(msgspec.json.encode(values, enc_hook=str))


@dataclass(frozen=True)
class ExportSettings:
    """A format with an instance of its own `Options`, made from the caller's `ExportOptions` or mapping."""

    name: str
    format: type[Format]
    options: Options
    given: frozenset[str]
    """The names of the options that the caller set."""

    @classmethod
    def of(cls, format_name: str, options: Options | Mapping[str, Any]) -> "ExportSettings":
        """A mapping gives options by their field's name. Of a dataclass, those off their default count."""
        format = find_format(format_name)
        given = dict(options) if isinstance(options, Mapping) else _changed_values(options)
        if "selection" in given:
            given |= _changed_values(given.pop("selection"))
        taken = {declared.name: declared for declared in every_option(format.Options)}
        built_in = {declared.name: declared for declared in every_option(ExportOptions)}
        for name in sorted(given.keys() - taken.keys()):
            if name not in built_in or not _is_default(given[name], built_in[name].default):
                where = flag(built_in[name].flag) if name in built_in else name
                raise InputError(where, f"the format {format_name} has no such option", "Leave it out")
        return cls(format_name, format, build_options(format.Options, given), frozenset(given))

    @property
    def selection(self) -> Selection:
        return getattr(self.options, "selection", Selection())

    def require_honoured(self, is_dump: bool) -> None:
        """Refuses those options for rendering masks that would have no effect on this kind of source."""
        if not isinstance(self.options, MaskOptions):
            return
        for declared in every_option(MaskOptions):
            if declared.name in self.given and not is_dump:
                remedy = "Leave it out, or run " + command("annotate") + " with it first"
                raise InputError(
                    flag(declared.flag), "a BOP dataset's masks are exported as they are", remedy
                )
        if self.options.profile == "exact" and self.options.delta_mm != MaskOptions().delta_mm:
            cause = (
                "under the exact profile, a dump's visible masks are the renderer's own, with no depth test"
            )
            raise InputError(flag("delta-mm"), cause, "Leave it out, or choose another " + flag("profile"))

    def recorded(self) -> dict[str, Any]:
        """The options as groundtrace_export.json lists them."""
        return _as_json(self.options)

    def matches(self, recorded: dict[str, Any]) -> bool:
        """Whether an export with these recorded options is the same export."""
        defaults = _as_json(self.format.Options())  # of the options that were added since
        return all(
            recorded.get(name, defaults[name]) == value for name, value in _as_json(self.options).items()
        )


def _is_default(value: Any, default: Any) -> bool:
    return not value if default == () else value == default


def _changed_values(options: Any) -> dict[str, Any]:
    defaults = type(options)()
    return {
        name: value
        for name, value in vars(options).items()
        if not _is_default(value, getattr(defaults, name))
    }
