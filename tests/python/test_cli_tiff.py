"""TIFF pictures and stacks, against tifffile and Pillow."""

import io
import re

import numpy as np
import pytest
import tifffile
from onnx import helper
from PIL import Image, ImageCms

from command_line import FREE, identity, pixels, run_folder
from conftest import make_model
from sample_files import saved, tiff_bytes

COLOUR, GREY = pixels(37, 45), pixels(37, 45, 1)
DEEP = np.random.default_rng(0).integers(0, 65536, (37, 45, 3), np.uint16)
STACK = np.random.default_rng(0).integers(0, 4000, (5, 6, 7), np.uint16)
VOLUME = ("N", 1, "D", "H", "W")


def enlarger(shape=FREE):
    scales = np.float32([1, 1] + [2] * (len(shape) - 2))
    node = helper.make_node("Resize", ["x", "", "scales"], ["y"])
    return make_model(node, {"x": (np.float32, shape)}, initializers={"scales": scales})


def page_of(path):
    with tifffile.TiffFile(path) as file:
        return {tag.name: tag.value for tag in file.pages[0].tags}


def test_each_way_of_storing_gives_the_same_pixels(shell):
    shell.model(identity())
    forms = {}
    for name, picture in (("narrow", COLOUR), ("deep", DEEP)):
        planes = picture.transpose(2, 0, 1)
        for index, (array, options) in enumerate(
            [
                (picture, {"rowsperstrip": 5}),
                (picture, {"byteorder": ">", "compression": "lzw", "predictor": True}),
                (picture, {"tile": (16, 32), "compression": "zlib", "bigtiff": True}),
                (picture, {"compression": "zstd"}),
                (picture, {"compression": "packbits"}),
                (planes, {"planarconfig": "separate", "rowsperstrip": 7}),
                (planes, {"planarconfig": "separate", "tile": (16, 16), "byteorder": ">"}),
            ]
        ):
            forms[f"{name}{index}"] = picture, tiff_bytes(array, photometric="rgb", **options)
    levels = [(COLOUR[::2, ::2], {"subfiletype": 1}), (COLOUR[::4, ::4], {})]
    forms["pyramid"] = COLOUR, tiff_bytes(COLOUR, *levels, tile=(16, 16), metadata=None)
    forms["thumbnail"] = COLOUR, tiff_bytes((COLOUR[:4, :4], {"subfiletype": 1}), COLOUR, metadata=None)
    forms["channels"] = DEEP, tiff_bytes(DEEP.transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"})
    written, failures = run_folder(shell, {f"{name}.tif": content for name, (_, content) in forms.items()})
    assert not failures
    for name, (picture, _) in forms.items():
        np.testing.assert_array_equal(tifffile.imread(written[name]), picture, strict=True, err_msg=name)


def test_colour_spaces_are_read_as_pillow_does(shell):
    shell.model(identity())
    picture = Image.fromarray(COLOUR).resize((90, 74))
    files = {mode: saved(picture.convert(mode), "TIFF") for mode in ("1", "L", "P", "CMYK")}
    files["fax"] = saved(picture.convert("1"), "TIFF", compression="group4")
    files["white"] = tiff_bytes(GREY, photometric="miniswhite")
    files["nibbles"] = tiff_bytes(GREY // 16, bitspersample=4)
    files["jpeg"] = tiff_bytes(np.asarray(picture), compression="jpeg", tile=(32, 32))
    files["chroma"] = saved(picture.convert("YCbCr"), "TIFF", compression="tiff_lzw")
    written, failures = run_folder(shell, files, "--format", "png")
    assert not failures
    for name, content in files.items():
        expected = np.asarray(Image.open(io.BytesIO(content)).convert("RGB"), int)
        assert np.abs(Image.open(written[name]).convert("RGB") - expected).max() <= 1, name


def test_twelve_bits_fill_sixteen(shell):
    shell.model(identity((1, 1, "H", "W")))
    (shell / "in.tif").write_bytes(tiff_bytes(DEEP[..., 0] >> 4, bitspersample=12))
    assert np.array_equal(shell.run("in.tif"), np.rint((DEEP[..., 0] >> 4) * (65535 / 4095)))


def test_measurements_keep_their_values(shell):
    shell.model(identity((1, 5, "H", "W")))
    values = np.random.default_rng(0).integers(-100, 100, (18, 20, 5))
    arrays = {dtype: values.astype(dtype) for dtype in ("i1", "i2", "i4", "f2", "f4", "f8")}
    options = {"photometric": "minisblack", "planarconfig": "contig", "byteorder": ">"}
    files = {name: tiff_bytes(array, **options) for name, array in arrays.items()}
    files["predicted"] = tiff_bytes(
        arrays["f4"], photometric="minisblack", planarconfig="contig", compression="zlib", predictor=True
    )
    files["pages"] = tiff_bytes(arrays["f4"].transpose(2, 0, 1))
    files["rows"] = tiff_bytes(arrays["f4"])
    written, failures = run_folder(shell, files)
    assert not failures
    for name in files:
        assert np.array_equal(tifffile.imread(written[name]), values), name


def test_alpha_is_kept_and_no_longer_dims_the_colours(shell):
    shell.model(identity())
    alpha = np.full((37, 45, 1), 85, np.uint8)
    files = {
        "straight": tiff_bytes(np.dstack([COLOUR // 3 * 3, alpha]), extrasamples=["unassalpha"]),
        "dimmed": tiff_bytes(np.dstack([COLOUR // 3, alpha]), extrasamples=["assocalpha"]),
    }
    written, _ = run_folder(shell, files)
    for name in files:
        assert np.array_equal(Image.open(written[name]), np.dstack([COLOUR // 3 * 3, alpha]))


def test_a_turned_picture_is_read_upright_in_tiles(shell):
    shell.model(identity())
    turns = [lambda x: x, np.fliplr, lambda x: x[::-1, ::-1], np.flipud]
    files = {str(n): tiff_bytes(COLOUR, tile=(16, 16), extratags=[(274, "H", 1, n)]) for n in range(1, 9)}
    written, _ = run_folder(shell, files, "--fit", "tile", "--tile", 24)
    for n in range(8):
        expected = turns[n % 4](COLOUR.swapaxes(0, 1) if n >= 4 else COLOUR)
        assert np.array_equal(tifffile.imread(written[str(n + 1)]), expected), n


def test_metadata_passes_through_every_format(shell):
    shell.model(identity())
    profile, exif = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), Image.Exif()
    exif[0x010F], exif[0x0112] = "Maker", 6
    exif.get_ifd(0x8769)[0x829A], exif.get_ifd(0x8825)[1] = 0.125, "N"
    (shell / "0.jpg").write_bytes(saved(COLOUR, "JPEG", icc_profile=profile, exif=exif, dpi=(300, 150), xmp=b"<x/>"))
    for source, target in (
        ("0.jpg", "1.tif"),
        ("1.tif", "2.webp"),
        ("2.webp", "3.png"),
        ("1.tif", "4.bmp"),
        ("4.bmp", "5.png"),
    ):
        shell.ok("run", "model.onnx", source, "-o", target)
    for name in ("1.tif", "2.webp", "3.png"):
        with Image.open(shell / name) as picture:
            found = picture.getexif()
            assert picture.size == (37, 45) and found.get(0x0112, 1) == 1 and found[0x010F] == "Maker"
            assert found.get_ifd(0x8769)[0x829A] == 0.125 and found.get_ifd(0x8825)[1] == "N"
            assert picture.info["icc_profile"] == profile and picture.info["xmp"] == b"<x/>"
    for name in ("1.tif", "5.png"):
        with Image.open(shell / name) as picture:
            assert np.allclose(np.float64(picture.info["dpi"]), (150, 300), 1e-3)
            assert picture.info["icc_profile"] == profile


@pytest.mark.parametrize("is_point", [False, True])
def test_a_map_stays_in_its_place(shell, is_point):
    shell.model(enlarger())
    keys = (1, 1, 0, 2, 1025, 0, 1, 1 + is_point, 3072, 0, 1, 32633)
    tags = [(33550, "d", 3, (10, 20, 0)), (33922, "d", 6, (0, 0, 0, 5e5, 6e6, 0)), (34735, "H", 12, keys)]
    (shell / "in.tif").write_bytes(tiff_bytes(COLOUR, byteorder=">", extratags=[*tags, (34737, "s", 0, "UTM|")]))
    shell.ok("run", "model.onnx", "in.tif", "-o", "out.tif")
    found = page_of(shell / "out.tif")
    assert found["ModelPixelScaleTag"] == (5, 10, 0) and found["GeoKeyDirectoryTag"] == keys
    assert found["ModelTiepointTag"] == (is_point / 2, is_point / 2, 0, 5e5, 6e6, 0)
    assert found["GeoAsciiParamsTag"] == "UTM|"


def test_a_mask_holds_class_numbers_at_the_scale_of_its_picture(shell):
    shell.model(identity())
    (shell / "in.tif").write_bytes(tiff_bytes(COLOUR, resolution=(2e4, 2e4), resolutionunit="centimeter"))
    shell.ok("run", "model.onnx", "in.tif", "-o", "out.tif", "--palette")
    assert np.array_equal(tifffile.imread(shell / "out.tif"), COLOUR.argmax(2))
    found = page_of(shell / "out.tif")
    assert (found["XResolution"], found["ResolutionUnit"]) == ((20000, 1), 3)


def test_stacks_are_volumes_in_the_order_of_tifffile(shell):
    shell.model(identity(VOLUME))
    files = {
        "shaped": tiff_bytes(STACK),
        "bare": tiff_bytes(STACK, metadata=None, compression="lzw", tile=(16, 16)),
        "appended": tiff_bytes(*STACK),
        "imagej": tiff_bytes(STACK, imagej=True, metadata={"axes": "TYX"}),
        "virtual": tiff_bytes(STACK, imagej=True, truncate=True, byteorder=">", metadata={"axes": "ZYX"}),
        "ome": tiff_bytes(STACK, ome=True, metadata={"axes": "ZYX"}),
        "unnamed": tiff_bytes(STACK, imagej=True),
        "planes": tiff_bytes(STACK, photometric="minisblack", planarconfig="separate"),
        "units": tiff_bytes(STACK[None, :, None]),
    }
    written, failures = run_folder(shell, files)
    assert not failures
    for name in files:
        assert np.array_equal(tifffile.imread(written[name]), STACK), name


def test_a_hyperstack_has_channels(shell):
    shell.model(identity(("N", 2, "D", "H", "W")))
    both = np.stack([STACK, STACK // 2])
    files = {
        "imagej": tiff_bytes(both.swapaxes(0, 1), imagej=True, metadata={"axes": "ZCYX"}),
        "ome": tiff_bytes(both, ome=True, metadata={"axes": "CZYX"}),
        "shaped": tiff_bytes(both),
        "second": tiff_bytes(both.swapaxes(0, 1)),
        "last": tiff_bytes(np.moveaxis(both, 0, 3)),
        "frames": tiff_bytes(both, imagej=True, metadata={"axes": "TZYX"}),
    }
    written, failures = run_folder(shell, files, "--format", "npy")
    assert list(failures) == ["frames"] and "2 frames" in failures["frames"] and len(written) == 5
    assert all(np.array_equal(np.load(path), both[None]) for path in written.values())


def test_spacing_follows_the_size(shell):
    shell.model(enlarger(VOLUME))
    metadata = {"axes": "ZYX", "spacing": 3, "unit": "um"}
    (shell / "in.tif").write_bytes(tiff_bytes(STACK, imagej=True, resolution=(4, 5), metadata=metadata))
    shell.ok("run", "model.onnx", "in.tif", "-o", "out.tif")
    with tifffile.TiffFile(shell / "out.tif") as file:
        assert file.series[0].shape == (10, 12, 14) and file.pages[0].resolution == (8, 10)
        assert (file.imagej_metadata["spacing"], file.imagej_metadata["unit"]) == (1.5, "um")


def test_more_pages_than_a_picture_are_refused(shell):
    shell.model(identity())
    for content in (tiff_bytes(COLOUR, COLOUR[::-1]), tiff_bytes(COLOUR, GREY[:20])):
        (shell / "in.tif").write_bytes(content)
        assert re.search("in.tif: .*--first-frame", shell.refused("run", "model.onnx", "in.tif", "-o", "x.png"))
        assert np.array_equal(shell.run("in.tif", "--first-frame"), COLOUR)


def test_damage_in_the_last_tile_leaves_nothing(shell):
    shell.model(identity())
    content = tiff_bytes(COLOUR // 64, tile=(16, 16), compression="zlib")
    page = tifffile.TiffFile(io.BytesIO(content)).pages[0]
    places = range(page.dataoffsets[-1] + 2, page.dataoffsets[-1] + page.databytecounts[-1], 5)
    files = {at: content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :] for at in places}
    written, failures = run_folder(shell, files, "--fit", "tile", "--tile", 16)
    assert not written and all("damaged" in message for message in failures.values())


def test_sizes_past_the_limits_are_refused_before_decoding(shell):
    shell.model(identity())
    for side, options in ((2**31 - 1, {}), (100_000, {"compression": "zlib"}), (100_000, {"tile": (16, 16)})):
        (shell / "in.tif").write_bytes(tiff_bytes(COLOUR, metadata=None, **options))
        with tifffile.TiffFile(shell / "in.tif", mode="r+") as file:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                if tag in file.pages[0].tags:
                    file.pages[0].tags[tag].overwrite(side, dtype="I")
        assert "in.tif" in shell.refused("run", "model.onnx", "in.tif", "-o", "out.tif")
    (shell / "in.tif").write_bytes(tiff_bytes(COLOUR, tile=(16, 16)))
    assert "--max-pixels" in shell.refused("run", "model.onnx", "in.tif", "-o", "out.tif", "--max-pixels", 1000)


@pytest.mark.parametrize("is_big", [False, True])
@pytest.mark.parametrize(("array", "shape", "options"), [(DEEP, FREE, {"tile": (16, 16)}), (STACK, VOLUME, {})])
def test_a_bigtiff_gives_a_bigtiff(shell, is_big, array, shape, options):
    shell.model(identity(shape))
    (shell / "in.tif").write_bytes(tiff_bytes(array, bigtiff=is_big, **options))
    shell.ok("run", "model.onnx", "in.tif", "-o", "out.tif")
    with tifffile.TiffFile(shell / "out.tif") as file:
        assert file.is_bigtiff == is_big and np.array_equal(file.asarray(), array)
