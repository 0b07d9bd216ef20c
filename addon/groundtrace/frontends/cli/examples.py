"""The examples that end each `--help`. A test parses every one of them."""

EXAMPLES = {
    "": {
        "init --models cad --units mm": "write recipe.yaml for your models",
        "preview recipe.yaml": "look at a few images",
        "generate recipe.yaml --out run": "render the dataset",
        "report run --out report.html": "check it, and look through it",
        "export run --format yolo --out yolo": "derive another format",
    },
    "init": {
        "init --models cad --units mm": "write recipe.yaml for your models",
        "init bin --models cad --units mm --out pile.yaml": "start from the pile in a bin",
    },
    "preview": {
        "preview --models cad --units mm": "the default recipe with your models",
        "preview recipe.yaml --seed 7 --out seven.png": "other draws of your own recipe",
    },
    "generate": {
        "generate --models cad --units mm --scenes 100": "the default recipe, fitted to your models",
        "generate recipe.yaml --out run": "start this run, or continue it",
        "generate --models cad --units mm --material brass --distance 0.4:0.9": "with what you know",
        "generate recipe.yaml --hook stickers.py": "call your own functions on each scene",
    },
    "models": {
        "models cad --units mm": "sizes, origins and symmetries",
        "models cad --units mm --out models": "write them as a BOP models folder",
    },
    "export": {
        "export run --format yolo --out yolo": "boxes for a detector",
        "export run --format coco --out coco": "masks and boxes in COCO's JSON",
        "export run --format bop-challenge --test 0.1 --out parts": "for pose trainers and BOP's evaluation",
    },
    "annotate": {
        "annotate lm --out lm_exact": "write a copy with new masks",
        "annotate lm --in-place": "change the dataset; undo takes it back",
    },
    "import": {
        "import captures --camera camera.yaml --models parts/models --out real": "with an export's ids",
        "import captures --camera camera.yaml --models models --board 10x7 --square-mm 40 --out real": (
            "with camera poses from a ChArUco board"
        ),
    },
    "refine": {"refine real --in-place": "fit rough poses to the depth; undo takes it back"},
    "propagate": {"propagate real --from 0/3 --in-place": "label scene 0 from its image 3"},
    "check": {
        "check lm": "the quick check",
        "check lm --deep --json": "open every file, and print all findings",
    },
    "repair": {
        "repair lm --dry-run": "print the plan",
        "repair lm --out lm_repaired": "write a repaired copy",
    },
    "undo": {"undo lm": "take back the latest change"},
    "compare": {"compare run/bop run/bop_native": "our labels against BlenderProc's"},
    "trace": {"trace yolo --image 12 --index 0": "where the first label of image 12 came from"},
    "report": {
        "report run --out report.html": "findings, figures and pictures",
        "report run --against lmo/test --out gap.html": "beside real images, with keys to change",
    },
    "score": {
        "score estimates.csv lmo": "BOP's average recall and ADD(-S)",
        "score predictions.json photos --trained-on run --out score.html": "AP, and what to render next",
    },
    "doctor": {"doctor": "test this machine"},
    "install-runtime": {"install-runtime": "once, before `blenderproc run`"},
}
"""By command, what to type after `groundtrace`, and what that does. The first is for no command."""


def examples_of(command: str) -> str:
    lines = ["examples:"]
    for typed, meaning in EXAMPLES.get(command, {}).items():
        lines += [f"  groundtrace {typed}", f"      {meaning}"]
    return "\n".join(lines) if lines[1:] else ""
