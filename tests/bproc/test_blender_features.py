"""Whatever Blender does to a scene, its labels are Cycles' own object index, or the object is refused."""

import os
from pathlib import Path

import numpy as np
import pytest

from groundtrace.datasets.dump.records import identity_color
from support.blender import blenderproc_run
from support.commands import error_codes
from support.raycast import cast_bop_image, image, load, mask

pytestmark = pytest.mark.blender

SCRIPTS = Path(__file__).with_name("scripts")
SCENE = "bop/train_pbr/000000"
MIXES = int(os.environ.get("GROUNDTRACE_MIXES", 16))
ALLOWED_SHARE = 0.0005
REFUSED = ["true_displacement", "hair", "shadow_catcher"]
REFUSED_TOGETHER = {"instance_shared_with_scenery", "clipped_by_the_camera"}
FEATURES = [
    block.partition("(")[0] for block in (SCRIPTS / "features.py").read_text().split("@feature\ndef ")[1:]
]


@pytest.fixture(scope="module")
def out(once):
    return once("features", lambda out: blenderproc_run(SCRIPTS / "feature_scenes.py", out, out, 0, MIXES))


def outcome(folder, writer):
    return load(folder / "outcome.json").get(writer)


def identities(folder, writer):
    """(frames, H, W): the number of the target that the labels give each pixel."""
    found = np.zeros_like(np.load(folder / "truth.npy"))
    for frame, pixels in enumerate(found):
        for index in range(3):
            if writer == "bop":
                seen = mask(folder / SCENE, "mask_visib", frame, index)
            else:
                seg = image(folder / f"dump/frames/plugin_{frame:06d}/seg.png")
                seen = (seg == identity_color(index)).all(axis=2)
            pixels[seen] += index + 1
    return found


def depth_error_mm(folder):
    """How far the first frame's stored depth lies from the first target's stored model."""
    return np.abs(0.1 * image(folder / SCENE / "depth/000000.png") - cast_bop_image(folder / SCENE, 0)[0])


def count_wrong(folder, writer):
    """The pixels with a wrong label, and those at which Cycles shows a target."""
    assert outcome(folder, writer)["is_unchanged"]
    truth = np.load(folder / "truth.npy")
    wrong = np.count_nonzero(identities(folder, writer) != truth)
    assert wrong <= ALLOWED_SHARE * truth.size, load(folder / "outcome.json")
    return wrong, np.count_nonzero(truth)


@pytest.mark.parametrize("writer", ["bop", "dump"])
@pytest.mark.parametrize("name", [name for name in FEATURES if name not in REFUSED])
def test_labels_are_cycles_own_object_index(out, name, writer):
    assert outcome(out / name, writer)["refusal"] is None
    _, shown = count_wrong(out / name, writer)
    assert shown > 500


@pytest.mark.parametrize("writer", ["bop", "dump"])
@pytest.mark.parametrize("name", REFUSED)
def test_a_target_that_no_model_fits_is_refused_by_name(out, name, writer):
    said = outcome(out / name, writer)
    assert said["refusal"].startswith("target1: ")
    assert name.split("_")[-1][:8] in said["refusal"]
    assert said["is_unchanged"]
    assert not (out / name / writer).exists()


@pytest.mark.parametrize("writer", ["bop", "dump"])
def test_seeded_mixes_of_features_are_right_or_refused_by_name(out, writer):
    counts = []
    for folder in (out / f"mix{seed}" for seed in range(MIXES)):
        said = outcome(folder, writer)
        if said and said["refusal"]:
            assert said["refusal"].startswith("target")
            features = set(outcome(folder, "features"))
            assert features & set(REFUSED) or features >= REFUSED_TOGETHER, said
        elif said:
            counts.append(count_wrong(folder, writer))
    wrong, shown = np.sum(counts, axis=0)
    print(f"{writer}: {len(counts)} scenes labelled, {wrong} of {shown} target pixels wrong")
    assert len(counts) >= MIXES / 3
    assert wrong <= ALLOWED_SHARE * shown


@pytest.mark.parametrize("name", ["node_instances", "particle_instances", "empty_with_children", "text"])
def test_the_stored_model_has_all_that_was_rendered_of_it(out, name):
    shown = np.load(out / name / "truth.npy")[0] == 1
    covered = np.isfinite(cast_bop_image(out / name / SCENE, 0)[0])
    assert shown.sum() > 100
    assert np.count_nonzero(shown & ~covered) <= 2


@pytest.mark.parametrize("name", ["keyframed_hiding", "collection_excluded", "under_a_thin_cover"])
def test_a_target_that_is_not_seen_keeps_its_pose_and_its_silhouette(out, name):
    assert mask(out / name / SCENE, "mask", 1, 0).sum() > 300
    assert not mask(out / name / SCENE, "mask_visib", 1, 0).any()


@pytest.mark.parametrize("name", ["haze", "depth_of_field", "motion_blur", "half_transparent"])
def test_spoilt_depth_is_replaced_with_a_warning(out, name):
    seen = mask(out / name / SCENE, "mask_visib", 0, 0)
    assert np.count_nonzero(~(depth_error_mm(out / name)[seen] < 0.2)) <= 2
    assert image(out / name / SCENE / "depth/000000.png")[0, 0] == 0, "the sky has no depth"
    assert "one-sample render" in outcome(out / name, "bop")["warnings"]


@pytest.mark.parametrize("name", ["under_a_thin_cover", "haze", "node_instances", "behind_a_holdout"])
def test_the_result_passes_a_deep_check(out, name):
    assert not error_codes(out / name / "bop", "--deep")


def test_a_plain_scene_gets_no_warning_and_a_clipped_target_is_named(out):
    assert outcome(out / "behind_scenery", "bop")["warnings"] == ""
    assert "sees past a part of target1" in outcome(out / "clipped_by_the_camera", "bop")["warnings"]


@pytest.mark.parametrize("name", ["moved_nearer", "moved_away", "hidden_afterwards", "distance"])
def test_depth_of_another_scene_is_refused(out, name):
    assert outcome(out / name, "bop")["refusal"].startswith("target1: in frame 0, the depth that was passed")
    assert not (out / name / "bop").exists()


def test_a_target_that_was_moved_out_of_view_after_rendering_is_refused(out):
    assert outcome(out / "moved_out_of_view", "bop")["refusal"].startswith("target3: in frame 0")


def test_noise_in_the_depth_is_kept_and_puts_no_holes_in_masks(out):
    assert count_wrong(out / "noise", "bop")[0] == 0
    seen = mask(out / "noise" / SCENE, "mask_visib", 0, 0)
    assert np.median(depth_error_mm(out / "noise")[seen]) > 1
    assert "noisy" in outcome(out / "noise", "bop")["warnings"]


@pytest.mark.parametrize("writer", ["bop", "dump"])
def test_without_opengl_nothing_unverified_is_written(out, writer):
    assert "OpenGL" in outcome(out / "no_opengl", writer)["refusal"]
    assert not (out / "no_opengl" / writer).exists()


@pytest.mark.parametrize("writer", ["bop", "dump"])
def test_particles_that_move_between_renders_are_refused(out, writer):
    assert "particles" in outcome(out / "particles_on_faces", writer)["refusal"]


def test_the_default_targets_are_those_that_some_frame_renders(out):
    folder = out / "default_targets"
    assert sorted(row["obj_id"] for row in load(folder / SCENE / "scene_gt.json")["1"]) == [1, 3]
    actors = load(folder / "dump/frames/plugin_000001/frame.json")["actors"]
    assert sorted(actor["name"] for actor in actors) == ["target1", "target3"]


@pytest.mark.parametrize(
    ("name", "writer", "cause"),
    [
        ("all_dropped", "bop", "all are outside"),
        ("no_targets", "bop", "empty"),
        ("no_targets", "dump", "empty"),
    ],
)
def test_a_call_that_labels_no_pose_fails_and_says_why(out, name, writer, cause):
    assert cause in outcome(out / name, writer)["refusal"]
    assert not (out / name / writer).exists()


@pytest.mark.parametrize("writer", ["bop", "dump"])
def test_frames_that_show_no_target_get_a_warning(out, writer):
    assert "No target has a visible pixel" in outcome(out / "none_seen", writer)["warnings"]
