import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from cvqa.core.errors import CvqaError
from cvqa.data.images import load_image

RED, BLUE = (200, 30, 30), (30, 30, 200)
RAMP = np.tile(np.linspace(0, 1, 64), (48, 1))


def flag():
    """Red on the left and blue on the right, so that a turn or a colour swap shows."""
    image = Image.new("RGB", (64, 48), RED)
    image.paste(BLUE, (32, 0, 64, 48))
    return image


def encode(image, kind, **options):
    file = io.BytesIO()
    if kind == "HEIF":
        pillow_heif.register_heif_opener()
    image.save(file, kind, **options)
    return file.getvalue()


def assert_flag(image):
    assert (image.mode, image.size) == ("RGB", (64, 48))
    assert image.getpixel((8, 24)) == pytest.approx(RED, abs=15)
    assert image.getpixel((56, 24)) == pytest.approx(BLUE, abs=15)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *[(kind, "RGB") for kind in ("JPEG", "WEBP", "BMP", "AVIF", "HEIF", "JPEG2000", "GIF")],
        *[("PNG", mode) for mode in ("RGB", "RGBA", "P")],
        *[("TIFF", mode) for mode in ("RGB", "CMYK", "LAB")],
        ("JPEG", "CMYK"),
    ],
)
def test_colours_survive_every_format_and_mode(kind, mode):
    image = flag().quantize() if mode == "P" else flag().convert(mode)
    assert_flag(load_image(encode(image, kind)))


@pytest.mark.parametrize("mode", ["L", "LA", "1"])
def test_greyscale_becomes_rgb(mode):
    image = Image.new("L", (2, 1))
    image.putpixel((1, 0), 255)
    pixels = np.asarray(load_image(encode(image.convert(mode), "PNG")))
    assert pixels.tolist() == [[[0, 0, 0], [255, 255, 255]]]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
def test_a_photo_taken_sideways_is_turned_upright_once(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = flag().transpose(Image.Transpose.ROTATE_90)
    assert_flag(load_image(encode(sideways, kind, exif=exif.tobytes())))


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("PNG", (RAMP * 65535).astype(np.uint16)),
        ("TIFF", (RAMP * 65535).astype(">u2")),
        ("TIFF", (RAMP * 4095).astype(np.uint16)),
        ("TIFF", (RAMP * 4000 - 1000).astype(np.int32)),
        ("TIFF", RAMP.astype(np.float32)),
        ("TIFF", (RAMP * 900).astype(np.float32)),
    ],
    ids=["16-bit", "big-endian", "12-bit", "signed", "float", "wide-float"],
)
def test_a_deep_ramp_stays_a_ramp(kind, values):
    pixels = np.asarray(load_image(encode(Image.fromarray(values), kind)))
    assert np.abs(pixels[..., 0] - RAMP * 255).max() <= 1


def test_a_deep_scan_in_which_zero_is_white_is_not_a_negative():
    tiff = encode(Image.fromarray((RAMP * 65535).astype(np.uint16)), "TIFF")
    black_is_zero, white_is_zero = (struct.pack("<HHII", 262, 3, 1, value) for value in (1, 0))
    pixels = np.asarray(load_image(tiff.replace(black_is_zero, white_is_zero)))
    assert (pixels[0, 0, 0], pixels[0, -1, 0]) == (255, 0)


def test_transparent_parts_are_white_whatever_colour_hides_there():
    image = Image.new("RGBA", (2, 1), (0, 0, 0, 0))
    image.putpixel((1, 0), (*RED, 255))
    palette = Image.new("P", (2, 1))
    palette.putpalette([0, 0, 0, *RED])
    palette.putpixel((1, 0), 1)
    for data in (encode(image, "PNG"), encode(palette, "GIF", transparency=0)):
        assert np.asarray(load_image(data)).tolist() == [[[255, 255, 255], list(RED)]]


def test_a_colour_profile_is_applied_and_a_broken_one_ignored():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "Swap".encode("utf-16-be"))
    stored = flag().transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    assert_flag(load_image(encode(stored, "PNG", icc_profile=swapped)))
    assert_flag(load_image(encode(flag(), "PNG", icc_profile=b"not a profile")))


def test_broken_metadata_does_not_hide_the_picture():
    assert_flag(load_image(encode(flag(), "JPEG", exif=b"Exif\0\0II*\0\xff\xff\xff\x7f")))


@pytest.mark.parametrize("kind", ["GIF", "MPO", "TIFF"])
def test_the_first_frame_is_read_whatever_the_name_says(tmp_path, kind):
    path = tmp_path / "frames.jpg"
    black = Image.new("RGB", (64, 48))
    path.write_bytes(encode(flag(), kind, save_all=True, append_images=[black]))
    assert_flag(load_image(path))


def test_a_bad_file_is_refused_by_name(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    jpeg = encode(Image.fromarray(noise), "JPEG")
    contents = {"empty": b"", "half": jpeg[: len(jpeg) // 2], "postscript": encode(flag(), "EPS")}
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    for name, cause in [
        ("absent", "is missing"),
        ("empty", "is empty"),
        ("half", "is damaged"),
        ("postscript", "is empty, or not an image"),
    ]:
        with pytest.raises(CvqaError, match=f"{name} {cause}"):
            load_image(tmp_path / name)


@pytest.mark.parametrize("side", [12_500, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    png = encode(Image.new("1", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    with pytest.raises(CvqaError, match="over 150,000,000 pixels"):
        load_image(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
