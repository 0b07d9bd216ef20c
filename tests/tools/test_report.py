"""The report, in a real browser."""

import base64
import io
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import binary_dilation, gaussian_filter

from groundtrace.core.errors import SetupError
from groundtrace.datasets.dataset import spread
from groundtrace.tools.findings import KINDS
from groundtrace.tools.report import fault_regions, page as page_module
from groundtrace.tools.report.image_statistics import measure_appearance
from support.commands import findings, refused, run
from support.datasets import HEIGHT, WIDTH, at, copy, editing, random_scene, save, write_scene
from support.paths import DATA
from support.raycast import load

HOSTILE_NAME = "<script>document.title='ran'</script><img src=x onerror=document.title='ran'>\"&`"
WRONG = (255, 40, 80)
MISSING = (0, 220, 255)
BETTER = (0, 200, 70)


@pytest.fixture
def opened(page, tmp_path):
    def open_report(path, *flags, status=0):
        if path.suffix != ".html":
            run("report", path, "--out", tmp_path / "report.html", *flags, status=status)
            path = tmp_path / "report.html"
        page.goto(path.as_uri())
        return page

    return open_report


def three_in_a_row(root, images=1, name="train_pbr/000000"):
    """A box, a cone and a ring, side by side and wholly visible."""
    return write_scene(root, [[at(-110, 0, 450, 1), at(0, 0, 450, 2), at(110, 0, 450, 5)]] * images, name)


def mask_of(path):
    return np.asarray(Image.open(path)) > 0


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """A dataset, with its deep report beside it. Each image has a fault of its own, but for the last."""
    root = tmp_path_factory.mktemp("faulty") / "<i>data"
    row = [at(-110, 0, 450, 1), at(0, 0, 450, 2), at(110, 0, 450, 5)]
    half_hidden = [at(0, 0, 450, 1), at(25, 0, 600, 1), at(0, 0, 1100, 2)]
    scene = write_scene(root, [row, row, half_hidden, row])
    with editing(root / "models/models_info.json") as info, editing(scene / "scene_gt_info.json") as rows:
        info["2"]["name"] = HOSTILE_NAME
        del rows["0"][1]
    with editing(scene / "scene_gt.json") as poses:
        poses["1"][0]["cam_t_m2c"][1] += 45
    lowered = scene / "mask/000001_000001.png"
    Image.fromarray(np.roll(Image.open(lowered), 12, axis=0)).save(lowered)
    run("report", root, "--deep", "--out", root.parent / "report.html", status=1)
    return root


def card(page, code):
    page.evaluate("document.querySelectorAll('details').forEach(group => group.open = true)")
    return page.locator(f".group[data-code={code}] .card").first


def marked(page, code, color):
    """The pixels of the whole image that the first finding of this code marks in a colour."""
    marks_id = card(page, code).locator("button").get_attribute("data-marks")
    layer = page.locator(f"#{marks_id} .wrong-pixels")
    content = base64.b64decode(layer.get_attribute("href").partition(",")[2])
    whole = Image.new("RGBA", (WIDTH, HEIGHT))
    whole.paste(Image.open(io.BytesIO(content)), [int(layer.get_attribute(name)) for name in "xy"])
    return (np.asarray(whole)[..., :3] == color).all(axis=2)


def shown(page):
    return [int(text[-1]) for text in page.locator("#pictures figure:visible b").all_text_contents()]


def number(text):
    return int(text.replace(",", ""))


def test_a_finding_marks_its_instance_and_its_wrong_pixels(opened, faulty):
    page = opened(faulty.parent / "report.html")
    stored = mask_of(faulty / "train_pbr/000000/mask/000001_000001.png")
    posed = mask_of(faulty / "train_pbr/000000/mask/000003_000001.png")
    assert (stored & ~posed).sum() > 100
    assert (marked(page, "mask-mismatch", WRONG) != (stored & ~posed)).sum() <= 2
    assert (marked(page, "mask-mismatch", MISSING) != (posed & ~stored)).sum() <= 2
    assert "At fault: instance 1 (" in card(page, "mask-mismatch").inner_text()
    # The row of the middle instance is gone. The last has moved up, and is not at fault.
    assert f"At fault: instance 1 ({HOSTILE_NAME})." in card(page, "index-drift").inner_text()
    assert "At fault: instance 0 (obj_000001)." in card(page, "pose-against-depth").inner_text()
    picture = Image.open(io.BytesIO(card(page, "mask-mismatch").locator("button").screenshot()))
    red, green, blue = np.asarray(picture.convert("RGB")).astype(int).transpose(2, 0, 1)
    assert (red > green + 80).sum() > 500 and (blue > red + 80).sum() > 500


def test_a_pose_against_the_depth_marks_where_the_two_disagree(opened, faulty, tmp_path):
    page = opened(faulty.parent / "report.html")
    moved = write_scene(tmp_path / "moved", [[at(-110, 45, 450, 1)]])
    posed = mask_of(moved / "mask/000000_000000.png")
    true = mask_of(faulty / "train_pbr/000000/mask/000001_000000.png")
    assert page.locator(".group").first.get_attribute("data-code") == "pose-against-depth"
    seen_past = marked(page, "pose-against-depth", WRONG)
    assert seen_past[posed & ~true].mean() > 0.95 and seen_past[~posed].sum() <= 2
    seen_beside = marked(page, "pose-against-depth", MISSING)
    assert seen_beside[true & ~posed].mean() > 0.95 and seen_beside[~true].sum() <= 2


def with_opengl_axes(scene):
    with editing(scene / "scene_gt.json") as poses:
        for pose in poses["0"]:
            pose["cam_R_m2c"] = (
                (np.diag([1, -1, -1]) @ np.reshape(pose["cam_R_m2c"], (3, 3))).ravel().tolist()
            )
            pose["cam_t_m2c"] = np.multiply(pose["cam_t_m2c"], [1, -1, -1]).tolist()


def with_another_depth_scale(scene):
    with editing(scene / "scene_camera.json") as cameras:
        cameras["0"]["depth_scale"] = 0.05


def with_the_camera_of_larger_images(scene):
    with editing(scene / "scene_camera.json") as cameras:
        doubling = np.array([[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]])
        cameras["0"]["cam_K"] = (doubling @ np.reshape(cameras["0"]["cam_K"], (3, 3))).ravel().tolist()


@pytest.mark.parametrize(
    ("code", "spoil"),
    [
        ("pose-convention", with_opengl_axes),
        ("depth-scale", with_another_depth_scale),
        ("image-size", with_the_camera_of_larger_images),
    ],
)
def test_a_fault_of_a_whole_scene_is_shown_on_one_of_its_images(opened, tmp_path, code, spoil):
    scene = three_in_a_row(tmp_path / "data")
    objects = np.any([mask_of(path) for path in scene.glob("mask/*")], axis=0)
    spoil(scene)
    page = opened(tmp_path / "data", "--deep", status=1)
    assert "one example: train_pbr/000000, image 0" in card(page, code).inner_text()
    assert (marked(page, code, WRONG) | marked(page, code, MISSING))[objects].mean() > 0.7
    if code != "depth-scale":
        outline = marked(page, code, BETTER)
        assert outline.sum() > 100 and binary_dilation(objects)[outline].all()


def test_every_code_has_a_plain_sentence():
    sentences = page_module.environment().get_template("meanings.html").module.meanings
    assert sentences.keys() == KINDS.keys()


def test_each_sensor_of_a_rig_is_counted_and_its_faults_are_shown_on_its_own_images(opened, tmp_path):
    scene = tmp_path / "data/train_pbr/000000"
    for sensor, poses in (("left", [at(0, 0, 450, 1)]), ("right", [at(-110, 0, 450, 1), at(0, 0, 450, 2)])):
        own = write_scene(tmp_path / sensor, [poses] * 2)
        (own / "scene_gt_coco.json").unlink()
        scene.mkdir(parents=True, exist_ok=True)
        for path in list(own.iterdir()):
            path.rename(scene / f"{path.stem}_{sensor}{path.suffix}")
    copy(tmp_path / "left/models", tmp_path / "data/models")
    (scene / "mask_visib_right/000001_000001.png").unlink()
    page = opened(tmp_path / "data", "--deep", status=1)
    assert (page.inner_text("#count-images"), page.inner_text("#count-instances")) == ("4", "6")
    captions = page.locator("#pictures b").all_text_contents()
    assert captions[0] == "train_pbr/000000:right, image 1" and len(set(captions)) == 4
    lost = mask_of(scene / "mask_right/000001_000001.png")
    assert (marked(page, "missing-mask", MISSING) != lost).sum() <= 2


def test_names_stay_text(opened, faulty):
    page = opened(faulty.parent / "report.html")
    assert (page.locator("h1").inner_text(), page.title()) == ("Fail: <i>data", "<i>data")
    for selector in ("#classes th", "#filter-class option"):
        assert HOSTILE_NAME in page.locator(selector).all_text_contents()
    page.locator("#pictures figure").first.click()
    assert page.locator("#stage text", has_text="<script>").count() == 1
    assert (page.locator("script").count(), page.locator("img[src=x]").count()) == (1, 0)


@pytest.mark.parametrize("width", [1280, 400])
def test_filters_zoom_and_keyboard_work_at_this_width(opened, faulty, width):
    page = opened(faulty.parent / "report.html")
    page.set_viewport_size({"width": width, "height": 800})
    card(page, "empty-box")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert shown(page)[2:] == [2, 3]  # errors, then the warning, then the sound image

    page.select_option("#filter-class", "5")
    assert sorted(shown(page)) == [0, 1, 3]
    page.select_option("#filter-visibility", label="Under 10 % visible")
    assert (shown(page), page.inner_text("#matches")) == ([], "0 of 4 pictures")
    page.select_option("#filter-class", "")
    page.select_option("#filter-visibility", label="10 to 50 % visible")
    assert shown(page) == [2]
    page.select_option("#filter-visibility", "")
    page.select_option("#filter-finding", "index-drift")
    assert shown(page) == [0]
    page.select_option("#filter-finding", "")

    def view():
        return [float(value) for value in page.get_attribute("#stage svg", "viewBox").split()]

    page.locator("#pictures figure").nth(1).focus()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    assert (page.inner_text("#position"), view()) == ("3 of 4", [0, 0, WIDTH, HEIGHT])
    looks = {page.locator("#stage").screenshot()}
    for key in "fbmad":
        page.keyboard.press(key)
        looks.add(page.locator("#stage").screenshot())
    assert len(looks) == 6
    page.keyboard.press("+")
    left, _, zoomed, _ = view()
    assert zoomed == pytest.approx(WIDTH / 1.5)
    page.keyboard.press("Shift+ArrowRight")
    assert view()[0] > left
    page.keyboard.press("0")
    page.mouse.move(width / 2, 300)
    page.mouse.down()
    page.mouse.move(width / 2 + 50, 300)
    page.mouse.up()
    assert view()[0] < 0
    page.mouse.wheel(0, -300)
    page.locator(f"#stage svg:not([viewBox$=' {HEIGHT}'])").wait_for()
    assert view()[2] < WIDTH
    page.keyboard.press("ArrowRight")
    assert "image 3" in page.inner_text("#about-picture")
    page.keyboard.press("Escape")
    page.locator("#controls #overlays").wait_for()
    assert "image 3" in page.evaluate("document.activeElement.textContent")

    card(page, "mask-mismatch").locator("button").click()
    assert view()[2] < WIDTH
    assert page.locator("#about-picture .explanation:visible").count() == 1


def test_an_image_that_lacks_a_row_shows_how_little_of_an_instance_is_in_view(opened, tmp_path):
    scene = write_scene(tmp_path / "data", [[at(0, 0, 450, 2), at(215, 0, 450, 1)]])
    with editing(scene / "scene_gt_info.json") as rows:
        expected = rows["0"][1]["visib_fract"]
        del rows["0"][0]
    page = opened(tmp_path / "data", status=1)
    shown = float(page.get_attribute(".instance[data-class='1']", "data-visible"))
    assert shown == pytest.approx(expected, abs=0.01) and expected < 0.3


@pytest.mark.parametrize("split", ["train_pbr", "test"])
def test_the_printed_commands_run_as_they_stand_and_mend_the_dataset(opened, tmp_path, monkeypatch, split):
    monkeypatch.chdir(tmp_path)
    root = Path("my `data` $set")
    scene = three_in_a_row(root, images=3, name=f"{split}/000000")
    with editing(scene / "scene_gt_info.json") as rows:
        del rows["0"][1]
    lowered = scene / "mask/000001_000001.png"
    Image.fromarray(np.roll(Image.open(lowered), 12, axis=0)).save(lowered)
    page = opened(root, "--deep", status=1)
    steps = [shlex.split(text)[1:] for text in page.locator("#steps li code").all_text_contents()]
    assert [words[0] for words in steps] == ["annotate", "repair", "check"]
    for words in steps:
        run(*words)
    for text in page.locator("code").all_text_contents():
        if text.startswith("groundtrace "):
            run(*shlex.split(text)[1:], status=0 if "check" not in text else None)


def test_wrong_poses_are_corrected_before_labels_are_made_from_them(opened, tmp_path):
    scene = three_in_a_row(tmp_path / "data")
    with editing(scene / "scene_gt.json") as poses:
        poses["0"][0]["cam_t_m2c"][1] += 45
    first = opened(tmp_path / "data", "--deep", status=1).locator("#steps li").first
    assert first.inner_text().startswith("Correct or remove")
    run(*shlex.split(first.locator("code").last.inner_text())[1:])


def test_a_picture_shows_one_finding_at_a_time(opened, faulty):
    page = opened(faulty.parent / "report.html")
    figure = page.locator("#pictures figure", has_text="image 1")
    findings_of_the_image = figure.locator(".faults").count()
    assert findings_of_the_image > 1 and figure.locator(".faults:not(.unwanted)").count() == 1
    figure.click()
    seen = set()
    for _ in range(findings_of_the_image):
        assert page.locator("#stage .faults:not(.unwanted)").count() == 1
        seen.add(page.locator("#about-picture .explanation:visible").get_attribute("data-marks"))
        page.keyboard.press("n")
    assert len(seen) == findings_of_the_image


def test_the_controls_hold_after_back_and_a_focused_filter_leaves_the_keys_alone(opened, faulty):
    page = opened(faulty.parent / "report.html")
    page.select_option("#filter-finding", "index-drift")
    page.focus("#filter-finding")
    page.keyboard.press("m")
    assert page.input_value("#filter-finding") == "index-drift" and not page.is_checked("#show-masks")
    elsewhere = faulty.parent / "elsewhere.html"
    elsewhere.write_text("<p>Another page")
    page.goto(elsewhere.as_uri())
    page.go_back()
    page.locator("#matches", has_text="1 of 4").wait_for()
    assert shown(page) == [0] and not page.locator("#pictures .masks:visible").count()


def test_names_stay_inside_the_picture_and_no_class_is_hidden_without_a_cue(opened, tmp_path):
    write_scene(tmp_path / "data", [[at(165, -125, 450, 1)]])
    with editing(tmp_path / "data/models/models_info.json") as info:
        info["1"]["name"] = "a bracket with a long name"
        info |= {str(obj_id): {} for obj_id in range(10, 40)}
    page = opened(tmp_path / "data")
    page.set_viewport_size({"width": 400, "height": 800})
    page.select_option("#filter-class", "1")
    x, y, width = page.locator("#pictures text").evaluate(
        "text => ['x', 'y', 'width'].map(k => text.getBBox()[k])"
    )
    assert 0 <= x <= WIDTH + 1 - width and y >= 0
    assert page.locator(".classes tbody tr:visible").count() == 20
    page.click("text=Show all 33 classes")
    assert page.locator(".classes tbody tr:visible").count() == 33


def test_viewpoints_say_from_which_side_the_instances_are_seen(opened, tmp_path):
    from_above = np.diag([1, -1, -1])
    write_scene(
        tmp_path / "data", [[at(x, 0, 450, 1, from_above) for x in (-110, 0, 110)] + [at(0, 90, 450, 1)]]
    )
    page = opened(tmp_path / "data")
    assert page.locator("[data-name=Viewpoints]").first.inner_text() == "75 / 0 / 25 %"
    assert page.locator(".view-map span").all_inner_texts() == ["top 75%", "middle 0%", "bottom 25%"]


def test_the_figures_of_each_class_are_those_of_its_rows(opened, faulty):
    page = opened(faulty.parent / "report.html")
    rows = load(faulty / "train_pbr/000000/scene_gt_info.json")
    boxes = [rows["1"][0], rows["2"][0], rows["2"][1], rows["3"][0]]  # image 0 has lost a row
    visible = np.mean([row["visib_fract"] for row in boxes])
    size_px = np.mean([row["px_count_visib"] ** 0.5 for row in boxes])
    cells = page.locator(".classes tbody tr").first.locator("td").all_text_contents()
    assert cells[:4] == ["5", "0%", f"{visible:.0%}", f"{size_px:.0f} px"]
    assert page.locator(".classes tbody tr").nth(1).locator("td").nth(1).inner_text() == "33%"
    assert "rest on 9 of the 12 instances" in page.inner_text("#classes .about")


@pytest.fixture(scope="module")
def many_scenes(tmp_path_factory):
    """Six scenes of twenty images. Each image has one hidden instance."""
    root = tmp_path_factory.mktemp("many") / "data"
    scene = write_scene(root, [[at(0, 0, 450, 1), at(0, 0, 1100, 2)]])
    (scene / "scene_gt_coco.json").unlink()
    for path in scene.glob("*.json"):
        save(path, dict.fromkeys(range(20), load(path)["0"]))
    for path in list(scene.glob("*/*.png")):
        for image_id in range(1, 20):
            shutil.copyfile(path, path.with_name(f"{image_id:06d}{path.name[6:]}"))
    for scene_id in range(1, 6):
        copy(scene, scene.with_name(f"{scene_id:06d}"))
    return root


def test_a_cut_list_says_so_and_all_counts_agree_with_the_check(opened, many_scenes):
    page = opened(many_scenes)
    expected = findings(many_scenes)
    for severity in ("error", "warning", "info"):
        totals = page.locator(f".group[data-severity={severity}] .total").all_text_contents()
        count = sum(found["severity"] == severity for found in expected)
        assert number(page.inner_text(f"#count-{severity}")) == sum(map(number, totals)) == count
    per_class = page.locator(".classes tbody .count").all_text_contents()
    assert number(page.inner_text("#count-instances")) == sum(map(number, per_class)) == 240

    card(page, "empty-box")
    group = page.locator(".group[data-code=empty-box]")
    assert group.locator(".close-up").count() == 20
    assert "These are 20 of 120" in group.locator(".cut").inner_text()
    group.locator(".list-all").click()
    group.locator(".all li").nth(119).wait_for()
    with page.expect_download() as download:
        page.click("#download")
    assert json.loads(download.value.path().read_text())["findings"] == expected

    captions = page.locator("#pictures b").all_text_contents()
    scenes, frames = zip(*(caption.split(", ") for caption in captions), strict=True)
    assert len(captions) <= 56 and len(set(scenes)) == 6 and len(set(frames)) >= 15


def test_a_selection_limits_the_counts_and_the_pictures_and_is_named(opened, many_scenes):
    page = opened(many_scenes, "--scenes", "2")
    assert page.inner_text("#flags") == "Made with --scenes 2"
    assert (page.inner_text("#count-images"), page.inner_text("#count-instances")) == ("20", "40")
    captions = page.locator("#pictures b").all_text_contents()
    assert {caption.split(", ")[0] for caption in captions} == {"train_pbr/000002"}
    assert "no scene" in refused("report", many_scenes, "--scenes", "9", "--out", many_scenes / "r.html")


def test_a_selection_limits_a_dump_to_one_sensor(opened, rig_run):
    page = opened(rig_run / "dump", "--sensors", "fish")
    images = len(list(rig_run.glob("bop/*/*/rgb_fish/*")))
    assert page.locator("#pictures figure").count() == number(page.inner_text("#count-images")) == images


def test_models_that_lie_elsewhere_and_poses_in_metres_are_read_as_the_remedies_say(opened, tmp_path):
    scene = three_in_a_row(tmp_path / "data")
    models = (tmp_path / "data/models").rename(tmp_path / "my models")
    with editing(scene / "scene_gt.json") as poses:
        for pose in poses["0"]:
            pose["cam_t_m2c"] = np.divide(pose["cam_t_m2c"], 1000).tolist()
    lost = mask_of(scene / "mask_visib/000000_000001.png")
    (scene / "mask_visib/000000_000001.png").unlink()
    page = opened(tmp_path / "data", "--models", models, "--pose-unit", "m", status=1)
    assert not page.locator("[data-code=wrong-units], [data-code=missing-model]").count()
    assert (marked(page, "missing-mask", MISSING) != lost).sum() <= 2


@pytest.mark.parametrize("scenes", [12, 36, 72, 360])
def test_a_spread_does_not_take_the_same_frame_of_every_scene(scenes):
    chosen = spread([(scene, frame) for scene in range(scenes) for frame in range(10)], 12)
    assert len({scene for scene, _ in chosen}) == 12
    assert len({frame for _, frame in chosen}) >= 5


def test_it_says_pass_only_of_masks_that_were_opened(opened, tmp_path):
    scene = three_in_a_row(tmp_path / "data")
    assert opened(tmp_path / "data", "--deep").locator("h1").inner_text() == "Pass: data"
    for folder in ("mask", "mask_visib"):
        Image.new("L", (WIDTH, HEIGHT)).save(scene / folder / "000000_000001.png")
    verdict = opened(tmp_path / "data").inner_text("#verdict")
    assert "Pass" not in verdict and "--deep" in verdict


def test_a_run_shows_the_findings_of_its_dump_and_of_its_labels(opened, tmp_path):
    dump = copy(DATA / "dump_v1", tmp_path / "run/dump")
    run("export", dump, "--format", "bop", "--out", tmp_path / "run/bop")
    min((tmp_path / "run/bop").glob("*/*/mask_visib/*.png")).unlink()
    frame = min(dump.glob("frames/*"))
    np.save(frame / "depth.npy", np.load(frame / "depth.npy") * 1.1)
    page = opened(tmp_path / "run", status=1)
    assert "At fault: instance 0" in card(page, "missing-mask").inner_text()
    assert "the depth lies behind the model" in card(page, "pose-mismatch").inner_text()
    assert "Ground clearance" in page.locator("h3").all_text_contents()
    poses = [load(path) for path in tmp_path.glob("run/bop/*/*/scene_gt.json")]
    labelled = sum(len(image) for scene in poses for image in scene.values())
    assert number(page.inner_text("#count-instances")) == labelled
    checked, unchecked = (
        one.locator("li").all_inner_texts() for one in page.locator(".coverage > div").all()
    )
    assert all("dump" in line for line in checked if "depth" in line)
    assert all("BOP" in line for line in unchecked if "depth" in line)

    page = opened(dump, status=1)
    actors = sum(len(load(path)["actors"]) for path in dump.glob("frames/*/frame.json"))
    assert number(page.inner_text(".classes tfoot .count")) == actors > labelled
    assert "Instances in the dump" in page.inner_text("#verdict")


def test_damaged_files_and_a_machine_without_opengl_leave_the_rest_shown(opened, tmp_path, monkeypatch):
    def without_opengl(*_):
        raise SetupError("OpenGL", "there is none", "Install it")

    monkeypatch.setattr(fault_regions, "render_masks", without_opengl)
    scene = three_in_a_row(tmp_path / "data", images=3)
    (copy(scene, scene.with_name("000001")) / "scene_gt.json").write_text('{"0": [')
    (scene / "rgb/000000.png").unlink()
    (scene / "depth/000001.png").write_bytes(b"junk")
    (scene / "mask_visib/000002_000001.png").unlink()
    page = opened(tmp_path / "data", status=1)
    assert sorted(shown(page)) == [0, 1, 2]
    assert "where the pose puts the model" in card(page, "missing-mask").inner_text()


def test_tracks_are_drawn_on_the_videos(opened, clip_run, tmp_path):
    run("export", clip_run, "--format", "tracks", "--out", tmp_path / "tracks")
    page = opened(tmp_path / "tracks")
    # The scene has nothing violet in it, and some of the points are.
    violet = """view => { const canvas = document.querySelectorAll("canvas")[view];
        const values = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
        const isViolet = (red, k) => k % 4 == 0 && red > 180 && values[k + 1] < 90 && values[k + 2] > 200;
        return values.filter(isViolet).length }"""
    page.wait_for_load_state()
    assert page.evaluate(violet, 0) > 0
    page.locator("input[type=range]").fill("11")
    assert (page.evaluate(violet, 0), page.locator("output").inner_text()) == (0, "frame 11")
    assert page.evaluate(violet, 3) > 0


def test_only_a_report_is_overwritten_even_one_of_the_first_release(tmp_path):
    scene = random_scene(tmp_path / "data", images=1)
    assert "not overwritten" in refused("report", tmp_path / "data", "--out", scene / "scene_gt.json")
    (tmp_path / "report.html").write_text(
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="generator" content="groundtrace"><meta http-equiv="Content-Security-Policy">'
    )
    for _ in range(2):
        run("report", tmp_path / "data", "--out", tmp_path / "report.html")
    assert "<title>data</title>" in (tmp_path / "report.html").read_text()


def advice(page):
    cards = page.locator("[data-measure]:has(.advice)").all()
    return {one.get_attribute("data-measure"): one.locator(".advice").inner_text() for one in cards}


def test_against_real_names_the_keys_that_differ_and_no_others(opened, tmp_path):
    assert advice(opened(DATA / "tabletop", "--against", DATA / "tabletop")) == {}

    real = copy(DATA / "tabletop", tmp_path / "real")
    brightness = []
    for path in real.glob("*/*/rgb/*"):
        darker = Image.open(path).point(lambda value: value // 2)
        darker.save(path)
        brightness.append(np.mean(darker.convert("L")) / 255)
    with editing(real / "train_pbr/000000/scene_gt_info.json") as info:
        for row in (row for rows in info.values() for row in rows):
            row["px_count_all"] *= 4
            row["px_count_visib"] *= 4
    found = advice(opened(DATA / "tabletop", "--against", real))
    low, high = json.loads(re.search(r"camera.response.brightness to (\[.*\])", found["brightness"])[1])
    assert (low, high) == pytest.approx((min(brightness), max(brightness)), abs=0.01)
    assert found["size"].endswith("divide camera.zones[].distance_m by 2.")
    assert not found.keys() & {"visibility", "viewpoints", "field of view", "elevation", "warmth"}

    page = opened(DATA / "tabletop", "--against", real / "train_pbr/000000/rgb")
    assert "brightness" in advice(page) and "size, visibility" in page.inner_text("#unmeasured")
    (tmp_path / "empty").mkdir()
    message = refused("report", real, "--against", tmp_path / "empty", "--out", tmp_path / "new.html")
    assert "a folder of photographs" in message


@pytest.mark.parametrize(("blur_px", "noise"), [(0.8, 1.0), (1.5, 4.0), (2.5, 2.0)])
def test_blur_and_noise_are_measured_as_they_were_added(blur_px, noise):
    rng = np.random.default_rng(0)
    tiles = np.kron(rng.uniform(40, 210, (5, 5)), np.ones((60, 60)))
    grey = gaussian_filter(tiles, blur_px) + rng.normal(0, noise, tiles.shape)
    measured = measure_appearance(np.dstack([grey.round().astype(np.uint8)] * 3))
    assert measured["blur"] == pytest.approx(blur_px, rel=0.25)
    assert measured["noise"] == pytest.approx(noise, rel=0.15)
