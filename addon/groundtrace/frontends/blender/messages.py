"""The panel's messages. Where a terminal names commands and flags, it names buttons and fields."""

from collections import Counter
from collections.abc import Iterable

from ...core.errors import GroundtraceError
from ...core.messages import Mention, count, reword
from ...core.options import every_option
from .tasks import POSE_TASKS, TASK_OPTIONS

CHANGES = {"annotate": "Regenerate", "repair": "Repair", "refine": "Refine", "propagate": "Propagate"}
CHANGES |= {task.replace("_", "-"): label for task, label in POSE_TASKS.items()} | {"add-model": "Add Model"}
"""The button that made each kind of change in the undo journal."""
_NOTES_SHOWN = 6
_BUTTONS = {"annotate": "Regenerate Annotations", "import": "Import Captures"}
_BUTTONS |= {name: name.title() for name in ("check", "repair", "undo", "compare", "generate")}
_FIELDS = {"out": "Output", "in-place": "In Place"}
_FIELDS |= {one.flag: one.label for options in TASK_OPTIONS.values() for one in every_option(options)}
_CHOICES = {"blenderproc": "BlenderProc", "bop_toolkit": "BOP Toolkit"}
_LONGEST_UNIT = 2


def in_panel_terms(text: str) -> str:
    return reword(text, _panel_name)


def _panel_name(mention: Mention) -> str:
    if mention.command not in ("", *_BUTTONS) or not mention.flags.keys() <= _FIELDS.keys():
        return f"{mention} (in a terminal)"
    fields = " and ".join(
        f"{_FIELDS[name]} set to {choice_label(value)}" if value else _FIELDS[name]
        for name, value in mention.flags.items()
    )
    return " with ".join(filter(None, [_BUTTONS.get(mention.command), fields]))


def choice_label(choice: str) -> str:
    if len(choice) <= _LONGEST_UNIT:
        return choice
    return _CHOICES.get(
        choice, choice.replace("_", " ").replace("-", " ").title().replace("Opengl", "OpenGL")
    )


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def refusal(failure: GroundtraceError | OSError) -> list[str]:
    """The cause, the place and the remedy. The cause leads, as a path is long and a panel narrow."""
    from ...io.files import explain

    error = explain(failure) if isinstance(failure, OSError) else failure
    cause, where, remedy = map(in_panel_terms, (error.cause or "it failed", error.where, error.remedy))
    return [f"{sentence(cause)}.", where, f"{remedy}."]


def note_lines(notes: Iterable[str]) -> list[str]:
    lines = [f"{in_panel_terms(note)}." for note in dict.fromkeys(notes)]
    if len(lines) > _NOTES_SHOWN:
        lines[_NOTES_SHOWN:] = [f"And {len(lines) - _NOTES_SHOWN} more notes."]
    return lines


def dropped(reasons: Counter[str]) -> str:
    why = {"outside": "outside the image", "invisible": "with no visible pixel"}
    total = f"Dropped {count(reasons.total(), 'pose')}"
    if len(reasons) == 1:
        (reason,) = reasons
        return f"{total} {why.get(reason, f'({reason})')}."
    listed = ", ".join(f"{number:,} {why.get(reason, reason)}" for reason, number in reasons.most_common())
    return f"{total}: {listed}." if listed else "No pose was dropped."
