"""What a check can find. The codes are stable: scripts may depend on them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from ..core.errors import RESTORE_FILE
from ..core.messages import command, flag

Severity = Literal["error", "warning", "info"]


class FindingKind(NamedTuple):
    severity: Severity
    remedy: str


_REPAIR = "Run " + command("repair")
_ANNOTATE = "Run " + command("annotate")
_REDRAW = "If the poses are right, run " + command("annotate")
_RENDER = "Restore it, or run the same `generate` command again"
_AS_THE_MESSAGE_SAYS = "Do as the message says, before anything else is repaired"
_SKIP = "Skip them in the loader, or run "

_CHALLENGE = command("export", format="bop-challenge")

_ERRORS = {
    # Why counts disagree
    "count-mismatch": "Mend the other finding of the same image, which is the cause",
    "cut-tail": _REPAIR + ", which rebuilds the last rows from the masks",
    "fov-exclusion": _REPAIR + ", which drops the poses outside the image and realigns the rest",
    "index-drift": _REPAIR + ", which puts rows and masks back with their poses",
    "missing-image-entry": _REPAIR + "; lost poses can only be restored",
    "stale-coco": _REPAIR + ", which rebuilds the annotations from the masks",
    "broken-download": "Download the whole split again; this is not repaired",
    "truncated-archive": "Download the archive again",
    "unexplained-mismatch": "Do as the message says; "
    + command("repair")
    + " cannot tell which file is right",
    # Files
    "missing-file": "Restore it, unless the message says what makes it",
    "missing-image": RESTORE_FILE,
    "missing-depth": RESTORE_FILE,
    "missing-mask": _REPAIR,
    "missing-model": "Add it, or name the models' folder with " + flag("models"),
    "unreadable-file": RESTORE_FILE,
    "stray-mask": _REPAIR,
    "interrupted-change": "Run the interrupted command again, or " + command("undo"),
    "split-leak": "Export again into a new folder, or move one of the two away",
    "export-changed": "Run the same " + command("export") + " again, which sets changed files aside",
    # What BOP's evaluation reads
    "target-mismatch": "Restore the list, or write a new dataset with " + _CHALLENGE,
    "eval-model-mismatch": "Restore it, or write a new dataset with " + _CHALLENGE,
    "modal-mismatch": _ANNOTATE + ", which writes both COCO files",
    # Labels
    "box-mismatch": _REDRAW,
    "bad-rotation": "Take the scale or mirroring out of cam_R_m2c, and put it into the model",
    "wrong-units": "Convert the files, or name their units with "
    + flag("model-unit")
    + " and "
    + flag("pose-unit"),
    "mask-mismatch": _REDRAW,
    "labelled-empty": _ANNOTATE,
    # Poses against the images
    "pose-against-depth": "Correct or remove the pose, then run " + command("annotate"),
    "pose-convention": _AS_THE_MESSAGE_SAYS,
    "depth-scale": _AS_THE_MESSAGE_SAYS,
    "image-size": _AS_THE_MESSAGE_SAYS,
    # Dumps and track samples
    "missing-frame": "Run the same `generate` command again",
    "changed-file": _RENDER,
    "extra-file": "Move it out: it is no part of what was written",
    "index-mismatch": "Run the same `generate` command again, which rewrites the index",
    "manifest-mismatch": _RENDER,
    "unknown-color": _RENDER,
    "pose-mismatch": "Look for displacement, hair or holdouts on this object, which its mesh cannot show",
    "too-many-floating": "Change the placement, or qa.max_floating_fraction",
    "track-mismatch": "Export the sample again",
}
_WARNINGS = {
    "target-scene-absent": "Download the rest of the test split; the evaluation stops at a missing scene",
    "unseen-class": "Add images that show it, unless these are meant as negatives",
    "stale-crop": "Write a new dataset from this one with "
    + command("export", format="bop-challenge", channels="xyz"),
    "stale-cache": "Delete it after any change of labels; the loader that wrote it makes a new one",
    "duplicate-pose": "Remove one of the two from scene_gt.json, then run " + command("annotate"),
    "missing-folder": "Restore it if you need it; " + command("annotate") + " makes masks",
    "stray-file": "Move it away; some loaders take every entry for data",
    "empty-box": _SKIP + command("repair", drop="invisible"),
    "outside-frustum": _SKIP + command("repair", drop="outside"),
    "coco-file-name": _ANNOTATE + ", which writes the real names",
    "mask-values": _ANNOTATE + "; loaders test masks for 255",
    "overlapping-masks": _ANNOTATE + ", whose exact profile gives each pixel to one object",
    "false-symmetry": "Correct models_info.json; " + command("models") + " finds the symmetries that hold",
    "far-origin": "Render again with `recentre: far` in the recipe, or centre the models with "
    + command("models", out="DIR"),
    "not-resting": "If that is not meant, simplify the model's underside or use `placement: seat`",
}
_INFOS = {
    "missing-optional": "Nothing needs doing, unless your loader needs it",
    "unsupported-camera": "Only counts and files were checked for this sensor",
    "mask-profile": command("annotate") + " gives masks that lie exactly on the image",
    "depth-summary": "Nothing needs doing, unless a pose is listed as an error",
    "ground-summary": "Nothing needs doing",
}

KINDS = {code: FindingKind("error", remedy) for code, remedy in _ERRORS.items()}
KINDS |= {code: FindingKind("warning", remedy) for code, remedy in _WARNINGS.items()}
KINDS |= {code: FindingKind("info", remedy) for code, remedy in _INFOS.items()}


class Finding(Struct, gc=False):
    code: str
    severity: Severity
    path: str
    """Relative to what was checked."""
    image: int | None
    index: int | None
    message: str

    @property
    def place(self) -> str:
        """The file, and the image and entry where they are known, as one text."""
        numbers = {"image": self.image, "entry": self.index}
        known = [f"{name} {value}" for name, value in numbers.items() if value is not None]
        return ", ".join([self.path, *known])


def finding(
    code: str, path: str, message: str, image: int | None = None, index: int | None = None
) -> Finding:
    return Finding(code, KINDS[code].severity, path, image, index, message)


@dataclass
class CheckResult:
    findings: list[Finding] = field(default_factory=list)
    images: int = 0
    instances: int = 0
    checked: list[str] = field(default_factory=list)
    """What was looked at, each as a phrase such as "the JSON files"."""
    unchecked: list[str] = field(default_factory=list)
    """What was not, each as a phrase that says why. `ok` says nothing of these."""

    @property
    def headline(self) -> str:
        """The verdict in a few words. It is "Pass" only if nothing was left unchecked."""
        if not self.ok:
            return "Fail"
        return "No error in what was checked" if self.unchecked else "Pass"

    @property
    def ok(self) -> bool:
        return all(found.severity != "error" for found in self.findings)

    def add(self, other: "CheckResult") -> None:
        self.findings += other.findings
        self.images += other.images
        self.instances += other.instances
        self.cover(other.checked, other.unchecked)

    def cover(self, checked: Iterable[str] = (), unchecked: Iterable[str] = ()) -> None:
        """Records what was and was not looked at, each phrase once."""
        self.checked = list(dict.fromkeys([*self.checked, *checked]))
        self.unchecked = list(dict.fromkeys([*self.unchecked, *unchecked]))

    def by_code(self) -> dict[str, list[Finding]]:
        """Groups the findings by their code, the gravest first."""
        groups: dict[str, list[Finding]] = {}
        gravity = get_args(Severity)
        for found in sorted(self.findings, key=lambda found: gravity.index(found.severity)):
            groups.setdefault(found.code, []).append(found)
        return groups

    def severities(self) -> Counter[str]:
        return Counter(found.severity for found in self.findings)
