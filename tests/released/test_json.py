"""JSON that the first release read is still read, and damage is still named."""

import json
import math

import pytest

from groundtrace import InputError
from groundtrace.datasets.bop.coco import Coco, write_coco
from groundtrace.datasets.bop.scene_json import KeyedJson


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_scene_files_are_read_with_a_bom_and_with_pythons_nan(tmp_path, encoding):
    annotation = {"id": "7", "image_id": 3, "category_id": 1, "bbox": [0, 0, 2, 2], "area": math.nan}
    annotation |= {"segmentation": {"counts": [1, 3]}, "note": 'a "NaN" née', "depth": -math.inf}
    content = {"annotations": [annotation], "images": [{"id": 3}], "own": "Infinity"}
    (tmp_path / "coco.json").write_bytes(json.dumps(content, ensure_ascii=False).encode(encoding))
    coco = Coco.read_or_empty(tmp_path / "coco.json")
    (read,) = coco.annotations[3]
    assert (read.id, read.area, read.run_lengths()) == (7, None, [1, 3])
    with write_coco(tmp_path / "again.json", coco, "mine") as writer:
        writer.keep(read)
    again = json.loads((tmp_path / "again.json").read_bytes())
    assert again["annotations"] == [annotation | {"area": None, "depth": None}]
    assert again["own"] == "Infinity"

    (tmp_path / "info.json").write_bytes('{"03": [{"visib_fract": NaN}], "née": 1}\r\n'.encode(encoding))
    info = KeyedJson.read(tmp_path / "info.json")
    assert list(info) == [3]
    assert math.isnan(info.rows(3)[0]["visib_fract"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "cut short at line 1, column 1"),
        ('{"0": [],\n"1": [{"a": ', "cut short at line 2"),
        ('{"0": [],}', "damaged"),
        ('{"0": []} x', "damaged"),
        ('{"0": [], "00": []}', "listed twice"),
        ("[]", "not a JSON object"),
        ('{"0": ' + "[" * 10_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_damage_in_a_scene_file_is_named(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        KeyedJson(tmp_path / "scene_gt.json", text)
