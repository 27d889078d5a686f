"""The one image loader, for training and prediction: RGB pixels as a viewer shows them."""

import io
import warnings
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from cvqa.core.errors import CvqaError

MAX_PIXELS = 150_000_000
# Named one by one because Pillow hands some others (EPS) to an outside interpreter.
_FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "JPEG2000", "PPM", "AVIF", "ICO", "TGA"]


def load_image(source: Path | bytes) -> Image.Image:
    """Decode the first frame: upright, 8-bit sRGB, with transparent parts on white."""
    name = source if isinstance(source, Path) else "The image"
    # Pillow warns of odd metadata and of sizes checked below. catch_warnings is not thread-safe.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    try:
        with _open(source) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            return _to_rgb(_upright(image), _white_is_zero(image))
    except FileNotFoundError:
        raise CvqaError(f"{name} is missing.") from None
    except Image.DecompressionBombError:
        raise CvqaError(f"{name} has over {MAX_PIXELS:,} pixels. Scale it down.") from None
    except UnidentifiedImageError:
        raise CvqaError(
            f"{name} is empty, or not an image in a format that cvqa reads "
            "(JPEG, PNG, WebP, TIFF, GIF, BMP, HEIC, AVIF, JPEG 2000)."
        ) from None
    except Exception as error:  # Decoders raise nearly every kind of error on damaged bytes.
        raise CvqaError(f"{name} is damaged or unreadable: {error}") from error


def _open(source: Path | bytes) -> Image.Image:
    file = source if isinstance(source, Path) else io.BytesIO(source)
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        from pillow_heif import register_heif_opener

        register_heif_opener()
        return Image.open(file, formats=["HEIF"])


def _upright(image: Image.Image) -> Image.Image:
    try:
        return ImageOps.exif_transpose(image)
    except Exception:  # A viewer still shows a picture whose metadata is broken.
        return image


def _white_is_zero(image: Image.Image) -> bool:
    return getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0


def _to_rgb(image: Image.Image, white_is_zero: bool) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
        if white_is_zero:  # Pillow honours this TIFF tag only up to 8 bits.
            image = ImageOps.invert(image)
    alpha = None
    if image.has_transparency_data:
        grey = image.mode in ("1", "L", "LA")
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
        image = image.convert("L" if grey else "RGB")
    elif image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("RGB")
    image = _to_srgb(image, profile)
    if alpha is not None:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    image.info = {}
    return image


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep greyscale, which Pillow's own conversion clips to white."""
    values = np.asarray(image).astype(np.float32)
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    if image.mode == "F" and low >= 0 and high <= 1:
        low, high = 0, 1
    elif image.mode != "F" and low >= 0 and high <= 65535:
        # Scanners put 8 to 12 bits in a 16-bit file, which the full scale would show as black.
        low, high = 0, next(top for top in (255, 1023, 4095, 65535) if high <= top)
    scaled = (np.nan_to_num(values, nan=low, posinf=high, neginf=low) - low) / (high - low or 1)
    return Image.fromarray(np.rint(scaled * 255).astype(np.uint8))


def _to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile:
        try:
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if "sRGB" not in ImageCms.getProfileDescription(source):
                target = ImageCms.createProfile("sRGB")
                return ImageCms.profileToProfile(image, source, target, outputMode="RGB") or image
        except (OSError, ImageCms.PyCMSError):
            pass  # Viewers ignore a profile that is broken or made for another colour model.
    return image.convert("RGB")
