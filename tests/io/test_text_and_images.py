"""Text, paths, depth images and photographs, as people's tools save them."""

import cv2
import numpy as np
import pillow_heif
import png
import pytest
from PIL import Image

from groundtrace.core.errors import InputError
from groundtrace.io.files import read_text
from groundtrace.io.images import image_size, is_stored_upright, read_channel, read_rgb
from support.commands import refused
from support.model_files import put

DEPTH = np.random.default_rng(0).integers(0, 2**16, (6, 8), dtype=np.uint16)


@pytest.mark.parametrize(("encoding", "line"), [("cp1251", 2), ("utf-16", 1)])
def test_text_in_another_encoding_is_refused_rather_than_guessed(tmp_path, encoding, line):
    path = put(tmp_path / "r.yaml", "seed: 1\nname: клапан\n".encode(encoding))
    with pytest.raises(InputError, match=rf"r\.yaml: line {line} is not UTF-8"):
        read_text(path)


def test_a_tilde_before_no_user_is_part_of_the_name(tmp_path):
    recipe = put(tmp_path / "r.yaml", "extends: clutter\nclasses: [{models: ~cad/parts, units: mm}]\n")
    assert "~cad/parts does not exist" in refused("generate", recipe, "--out", tmp_path / "run")
    assert "~recipes" in refused("generate", "~recipes/r.yaml", "--out", tmp_path / "run")


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_depth_keeps_16_bits_in_any_number_of_channels(tmp_path, channels):
    layers = [DEPTH] * channels
    if channels % 2 == 0:
        layers[-1] = np.full_like(DEPTH, 65535)
    mode = ("L", "LA", "RGB", "RGBA")[channels - 1]
    png.from_array(np.dstack(layers).reshape(6, -1), f"{mode};16").save(tmp_path / "depth.png")
    assert np.array_equal(read_channel(tmp_path / "depth.png"), DEPTH)


def test_depth_keeps_16_bits_in_a_tiff_of_three_channels(tmp_path):
    cv2.imwrite(str(tmp_path / "depth.tif"), np.dstack([DEPTH] * 3))
    assert np.array_equal(read_channel(tmp_path / "depth.tif"), DEPTH)


def test_a_colour_map_of_depth_is_refused(tmp_path):
    cv2.imwrite(str(tmp_path / "depth.png"), cv2.applyColorMap(DEPTH.astype(np.uint8), cv2.COLORMAP_JET))
    with pytest.raises(InputError, match="channels differ"):
        read_channel(tmp_path / "depth.png")


@pytest.mark.parametrize("suffix", [".jpg", ".HEIC"])
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_a_photograph_is_read_upright(tmp_path, suffix, orientation, quarter_turns):
    stored = np.zeros((64, 96, 3), dtype=np.uint8)
    stored[:32, :32] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"photo{suffix}"
    if suffix == ".jpg":
        Image.fromarray(stored).save(path, exif=exif)
        assert is_stored_upright(path) == (orientation == 1)
    else:
        pillow_heif.from_bytes("RGB", (96, 64), stored.tobytes()).save(path, exif=exif.tobytes())
    upright = np.rot90(stored, quarter_turns)
    assert image_size(path) == upright.shape[1::-1]
    assert np.array_equal(read_rgb(path) > 127, upright > 127)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_a_sideways_image_has_the_size_that_it_is_read_with(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = tmp_path / f"sideways{suffix}"
    Image.new("RGB", (40, 20)).save(path, exif=exif)
    assert image_size(path) == read_rgb(path).shape[1::-1] == (20, 40)
