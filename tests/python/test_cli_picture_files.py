"""A picture made from a picture keeps its colours and metadata, and a file that has lost pixels is refused."""

import hashlib
import io
import struct
import zlib
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageCms, IptcImagePlugin

from command_line import FREE, conv, identity, layers, pixels, png_bytes, up

PHOTO = pixels(16, 24)
DIRECTIONS = [(source, target) for source in ("jpg", "png") for target in ("jpg", "png")]
XMP_PREFIX, EXTENSION_PREFIX = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
ORIENTATION, COPYRIGHT, EXIF_IFD, GPS_IFD, TAKEN, WIDTH, HEIGHT = 0x112, 0x8298, 0x8769, 0x8825, 0x9003, 0xA002, 0xA003


def saved(picture, form, **options):
    stream = io.BytesIO()
    picture = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    picture.save(stream, {"jpg": "JPEG"}.get(form, form), **options)
    return stream.getvalue()


def segment(marker, content):
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


def chunk(name, content):
    return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))


def jpeg_with(*parts, **options):
    return b"\xff\xd8" + b"".join(parts) + saved(PHOTO, "jpg", **options)[2:]


def png_with(*chunks, picture=PHOTO, at=33):
    content = png_bytes(picture)
    return content[:at] + b"".join(chunks) + content[at:]


def with_xmp(form, packet):
    if form == "jpg":
        return jpeg_with(segment(0xE1, XMP_PREFIX + packet))
    return png_with(chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + packet))


def xmp(attributes="", elements=""):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:t="http://ns.adobe.com/tiff/1.0/" xmlns:xmp="http://ns.adobe.com/xap/1.0/" '
        f'xmlns:exif="http://ns.adobe.com/exif/1.0/" {attributes}>{elements}</rdf:Description></rdf:RDF></x:xmpmeta>'
    ).encode()


def turning(orientation=6):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    return exif.tobytes()


def profile(space, tags, kind=b"mntr"):
    """A version 2 ICC profile."""
    tags = {b"wtpt": xyz(0.9642, 1, 0.8249)} | tags
    table, data, start = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for name, content in tags.items():
        table += name + struct.pack(">II", start + len(data), len(content))
        data += content + bytes(-len(content) % 4)
    connection = b"Lab " if space == b"CMYK" else b"XYZ "
    head = struct.pack(">I4xI4s4s4s12x4s28x", start + len(data), 0x2100000, kind, space, connection, b"acsp")
    return (head + tags[b"wtpt"][8:]).ljust(128, b"\0") + table + data


def xyz(*values):
    return b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(value * 65536) for value in values))


def gamma(exponent):
    return b"curv\0\0\0\0" + struct.pack(">IH", 1, round(exponent * 256))


def adobe_rgb(exponent=2.2, padding=0):
    primaries = [xyz(0.6097, 0.3111, 0.0195), xyz(0.2053, 0.6257, 0.0609), xyz(0.1492, 0.0632, 0.7446)]
    curves = dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), gamma(exponent))
    filler = {b"fill": np.random.default_rng(0).bytes(padding + 8)}
    return profile(b"RGB ", dict(zip((b"rXYZ", b"gXYZ", b"bXYZ"), primaries)) | curves | filler)


def as_seen(picture, icc=None):
    """The sRGB values that a viewer shows."""
    source = ImageCms.ImageCmsProfile(io.BytesIO(icc or picture.info["icc_profile"]))
    return np.asarray(ImageCms.profileToProfile(picture, source, ImageCms.createProfile("sRGB"), outputMode="RGB"), int)


@pytest.fixture
def through(shell):
    """The picture that a model, by default the identity, makes of a file's content."""

    def run(content, target="png", *options, model=None):
        shell.model(model or identity())
        (shell / "in").write_bytes(content)
        shell.ok("run", "model.onnx", "in", "-o", f"out.{target}", *options)
        result = Image.open(io.BytesIO((shell / f"out.{target}").read_bytes()))
        result.load()
        return result

    return run


@pytest.fixture
def refusal(shell):
    def run(content, target="png"):
        shell.model(identity())
        (shell / "in").write_bytes(content)
        return shell.refused("run", "model.onnx", "in", "-o", f"out.{target}")

    return run


def described(form):
    exif = Image.Exif()
    exif.update({ORIENTATION: 6, COPYRIGHT: "Ada", 0xC7FF: "unknown", GPS_IFD: {1: "N"}})
    exif[EXIF_IFD] = {TAKEN: "2020:01:02 03:04:05", WIDTH: 24, HEIGHT: 16}
    return saved(PHOTO, form, exif=exif, icc_profile=adobe_rgb(padding=150000), dpi=(300, 150))


@pytest.mark.parametrize(("source", "target"), DIRECTIONS)
def test_a_result_keeps_the_profile_exif_and_resolution(through, source, target):
    result = through(described(source), target, model=layers(FREE, up(3)))
    exif = result.getexif()
    assert result.size == (32, 48) and result.info["icc_profile"] == adobe_rgb(padding=150000)
    assert result.info["dpi"] == pytest.approx((150, 300), abs=0.02)
    assert (exif[ORIENTATION], exif[COPYRIGHT], exif[0xC7FF], exif.get_ifd(GPS_IFD)) == (1, "Ada", "unknown", {1: "N"})
    assert exif.get_ifd(EXIF_IFD) == {TAKEN: "2020:01:02 03:04:05", WIDTH: 32, HEIGHT: 48}


@pytest.mark.parametrize("target", ["png", "jpg"])
@pytest.mark.parametrize("channels", [1, 2])
def test_a_mask_gets_none_of_them(through, target, channels):
    result = through(described("jpg"), target, *["--logits"] * (channels == 1), model=layers(FREE, conv(channels)))
    assert result.size == (16, 24) and not {"icc_profile", "exif", "dpi"} & set(result.info)


def test_the_resolution_may_come_from_exif(through):
    exif = Image.Exif()
    exif.update({0x11A: 600.0, 0x11B: 600.0, 0x128: 2})
    assert through(saved(PHOTO, "jpg", exif=exif)).info["dpi"] == pytest.approx((600, 600), abs=0.02)


def with_thumbnail():
    thumbnail = saved(pixels(8, 8), "jpg")
    main = struct.pack("<HHHIII", 1, ORIENTATION, 3, 1, 1, 26)
    second = struct.pack("<H" + "HHII" * 2 + "I", 2, 0x201, 4, 1, 56, 0x202, 4, 1, len(thumbnail), 0)
    return segment(0xE1, b"Exif\0\0II*\0\x08\0\0\0" + main + second + thumbnail)


def test_iptc_and_comments_survive_both_formats_and_thumbnails_do_not(through, shell):
    def resource(number, content):
        return b"8BIM" + struct.pack(">HHI", number, 0, len(content)) + content + bytes(len(content) % 2)

    resources = b"Photoshop 3.0\0" + resource(0x40C, b"thumbnail") + resource(0x404, b"\x1c\x02\x74\0\4Ada!")
    source = jpeg_with(with_thumbnail(), segment(0xED, resources), segment(0xFE, "été 猫".encode()))
    middle = through(source)
    assert middle.text["Comment"] == "été 猫"
    result = through((shell / "out.png").read_bytes(), "jpg")
    assert IptcImagePlugin.getiptcinfo(result) == {(2, 116): b"Ada!"} and result.info["comment"] == "été 猫".encode()
    assert list(result.info["photoshop"]) == [0x404] and b"\xff\xd8" not in result.info["exif"]


def test_png_text_is_kept_wherever_it_stands(through):
    texts = chunk(b"tEXt", b"Author\0Zo\xeb"), chunk(b"zTXt", b"Copyright\0\0" + zlib.compress(b"Ada"))
    source = png_with(*texts, chunk(b"iTXt", "Title\0\0\0ja\0題\0猫".encode()), at=-12)
    result = through(source)
    assert result.text == {"Author": "Zoë", "Copyright": "Ada", "Title": "猫"} and result.text["Title"].lang == "ja"
    assert ("COM", b"Copyright: Ada") in through(source, "jpg").applist


@pytest.mark.parametrize(("source", "target"), DIRECTIONS)
def test_xmp_is_kept_and_brought_up_to_date(through, source, target):
    def packet(orientation, width, more=""):
        elements = f"<exif:PixelXDimension>{width}</exif:PixelXDimension>{more}<xmp:Label>Red</xmp:Label>"
        return xmp(f"t:Orientation = '{orientation}'", elements)

    result = through(with_xmp(source, packet(6, 24, "<xmp:Thumbnails><rdf:Alt/></xmp:Thumbnails>")), target)
    assert result.size == (16, 24) and result.info["xmp"] == packet(1, 16)


def test_xmp_too_long_for_a_segment_is_extended(through, shell):
    packet = xmp(elements=f"<xmp:Label>{'long' * 40000}</xmp:Label>")
    result = through(with_xmp("png", packet), "jpg")
    parts = [content[len(EXTENSION_PREFIX) :] for _, content in result.applist if content.startswith(EXTENSION_PREFIX)]
    digest = hashlib.md5(packet).hexdigest().upper().encode()
    assert b"".join(part[40:] for part in parts) == packet and parts[0][:32] == digest and digest in result.info["xmp"]
    joined = through((shell / "out.jpg").read_bytes()).info["xmp"]
    assert "".join(ElementTree.fromstring(joined).itertext()) == "long" * 40000 and b"HasExtendedXMP" not in joined


@pytest.mark.parametrize("size", [8, 80000])
def test_a_copy_of_the_photo_in_xmp_is_dropped(through, shell, size):
    copy = f'<GImage:Data xmlns:GImage="http://ns.google.com/photos/1.0/image/">{"/9j/" * (size // 4)}</GImage:Data>'
    packet = xmp(elements=copy + "<xmp:Label>kept</xmp:Label>")
    digest = hashlib.md5(packet).hexdigest().upper().encode()
    note = f'<xmpNote:HasExtendedXMP xmlns:xmpNote="http://ns.adobe.com/xmp/note/">{digest.decode()}</xmpNote:HasExtendedXMP>'
    parts = [
        EXTENSION_PREFIX + digest + struct.pack(">II", len(packet), at) + packet[at : at + 60000]
        for at in range(0, len(packet), 60000)
    ]
    parts = [XMP_PREFIX + packet] if size < 60000 else [XMP_PREFIX + xmp(elements=note), *parts]
    for form in ("png", "jpg"):
        assert b"kept" in through(jpeg_with(*(segment(0xE1, part) for part in parts)), form).info["xmp"]
        assert b"/9j/" not in (shell / f"out.{form}").read_bytes()


GAMMA = chunk(b"gAMA", struct.pack(">I", 45455))
ADOBE_PRIMARIES = chunk(b"cHRM", struct.pack(">8I", 31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000))
HDR = chunk(b"cICP", bytes([9, 16, 0, 1]))


def test_pngs_colour_chunks_are_kept(through, shell):
    chunks = GAMMA, ADOBE_PRIMARIES, chunk(b"sRGB", b"\1"), HDR
    through(png_with(*chunks))
    assert all(each in (shell / "out.png").read_bytes() for each in chunks)


def test_pngs_colour_chunks_become_a_profile_in_a_jpeg(through, refusal):
    result = through(png_with(GAMMA, ADOBE_PRIMARIES), "jpg")
    assert np.abs(as_seen(result) - as_seen(result, adobe_rgb())).mean() < 0.5
    linear = through(png_with(chunk(b"cICP", bytes([1, 8, 0, 1])), picture=np.full((8, 8, 3), 55, np.uint8)), "jpg")
    assert np.abs(as_seen(linear) - 128).max() <= 1
    assert "icc_profile" not in through(png_with(GAMMA), "jpg").info
    assert "write a PNG" in refusal(png_with(HDR), "jpg")


@pytest.mark.parametrize("to_grey", [False, True])
def test_a_profile_follows_a_change_between_grey_and_colour(through, to_grey):
    ramp = Image.fromarray(np.arange(256, dtype=np.uint8).reshape(16, 16)).convert("RGB" if to_grey else "L")
    icc = adobe_rgb(1.4) if to_grey else profile(b"GRAY", {b"kTRC": gamma(1.4)})
    model, options = (identity((1, 1, "H", "W")), ["--no-luma"]) if to_grey else (identity(), [])
    result = through(saved(ramp, "png", icc_profile=icc), "png", *options, model=model)
    assert result.info["icc_profile"][16:20] == (b"GRAY" if to_grey else b"RGB ")
    assert np.abs(as_seen(result) - as_seen(ramp, icc))[1:].max() <= 1


def test_cmyk_is_converted_through_its_profile(through):
    inks = np.indices((2, 2, 2, 2)).reshape(4, -1).T
    lab = [255, 128, 128] + inks @ [[-50, -25, -35], [-60, 30, 0], [-10, -5, 35], [-135, 0, 0]]
    table = b"mft1\0\0\0\0\4\3\2\0" + struct.pack(">9i", *(65536 * np.eye(3, dtype=int)).flat)
    table += bytes(range(256)) * 4 + lab.astype(np.uint8).tobytes() + bytes(range(256)) * 3
    picture = Image.frombytes("CMYK", (24, 16), pixels(16, 24, 4).tobytes())
    content = saved(picture, "jpg", icc_profile=profile(b"CMYK", {b"A2B0": table}, b"prtr"))
    assert np.abs(as_seen(through(content)) - as_seen(Image.open(io.BytesIO(content)))).max() <= 2


@pytest.mark.parametrize(
    "content",
    [
        png_bytes(np.full((8, 8, 4), [40, 40, 40, 0], np.uint8)),
        png_bytes(np.zeros((8, 8, 2), np.uint16)),
        saved(np.zeros((8, 8, 3), np.uint8), "png", transparency=(0, 0, 0)),
        saved(Image.new("1", (8, 8)), "png", transparency=0),
        saved(Image.new("RGB", (8, 8), "red").quantize(2), "png", transparency=0),
    ],
    ids=["alpha", "grey and alpha", "one colour", "one bit", "palette"],
)
def test_what_is_transparent_is_white_in_a_jpeg(through, content):
    assert (np.asarray(through(content, "jpg")) == 255).all()


@pytest.mark.parametrize(
    ("pixel", "level"), [([257 * 100 + 128], 100), ([257 * 100 + 129], 101), ([257 * 55, 257 * 51], 215)]
)
def test_a_jpeg_is_blended_and_rounded(through, pixel, level):
    assert (np.asarray(through(png_bytes(np.full((8, 8, len(pixel)), pixel, np.uint16)), "jpg")) == level).all()


EXIF = segment(0xE1, turning())
RAW_EXIF = f"Raw profile type exif\0\nexif\n{len(turning()):8}\n{turning().hex()}\n".encode()
TURNED = {
    "after a comment": jpeg_with(segment(0xFE, b"hello"), EXIF),
    "after XMP": jpeg_with(segment(0xE1, XMP_PREFIX + xmp()), EXIF),
    "after other segments": jpeg_with(*[segment(0xE5, bytes(60000))] * 2, EXIF),
    "after fill and stray bytes": jpeg_with(b"\0\1\xff\xff", EXIF),
    "after the scan": jpeg_with()[:-2] + EXIF + b"\xff\xd9",
    "as a long": jpeg_with(segment(0xE1, b"Exif\0\0MM\0*" + struct.pack(">IHHHIII", 8, 1, ORIENTATION, 4, 1, 6, 0))),
    "after IDAT": png_with(chunk(b"eXIf", turning()[6:]), at=-12),
    "with a JPEG's prefix": png_with(chunk(b"eXIf", turning())),
    "as text": png_with(chunk(b"tEXt", RAW_EXIF)),
}


@pytest.mark.parametrize("place", TURNED)
def test_the_orientation_is_found_wherever_it_stands(through, place):
    result = through(TURNED[place])
    stored = PHOTO if TURNED[place].startswith(b"\x89") else np.asarray(Image.open(io.BytesIO(jpeg_with())))
    assert np.abs(np.rot90(stored, -1).astype(int) - result).max() <= 1 and result.getexif()[ORIENTATION] == 1


def stray(content):
    return content.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)


WHOLE = {
    "stray bytes": stray(jpeg_with()),
    "progressive": stray(jpeg_with(progressive=True)),
    "restart markers": stray(jpeg_with(restart_marker_blocks=1)),
    "a thumbnail": jpeg_with(with_thumbnail()),
    "a later JFIF": jpeg_with().replace(b"JFIF\0\1", b"JFIF\0\3"),
    "interlaced": png_bytes(PHOTO, interlaced=True),
}


@pytest.mark.parametrize("form", WHOLE)
def test_a_whole_file_is_read_and_every_cut_one_refused(shell, form):
    content = WHOLE[form]
    shell.model(identity())
    (shell / "in").mkdir()
    (shell / "in" / "whole").write_bytes(content + b"trailer")
    scans = [at for at in range(len(content)) if content.startswith(b"\xff\xda", at)]
    for size in [*range(len(content) - 8, 0, -23), *scans]:
        (shell / "in" / f"cut{size}").write_bytes(content[:size])
        (shell / "in" / f"closed{size}").write_bytes(content[:size] + b"\xff\xd9")
    done = shell.call("run", "model.onnx", "in", "-o", "out")
    assert done.returncode == 1 and [path.name for path in (shell / "out").iterdir()] == ["whole.png"]


@pytest.mark.parametrize("form", ["stray bytes", "progressive", "restart markers"])
def test_a_jpeg_needs_every_pixel_but_no_end_marker(through, refusal, form):
    content = WHOLE[form]
    assert np.array_equal(through(content[:-2], "png"), through(content, "png"))
    assert "cut-off" in refusal(content[:-3])


@pytest.mark.parametrize("form", ["png", "mpo"])
def test_frames_are_not_lost_unasked(through, refusal, form):
    content = saved(PHOTO, form, save_all=True, append_images=[Image.fromarray(255 - PHOTO)])
    assert "2 frames" in refusal(content) and "--first-frame" in refusal(content)
    first = np.asarray(Image.open(io.BytesIO(content)), int)
    assert np.abs(first - through(content, "png", "--first-frame")).max() <= 1


def test_a_gain_map_is_not_a_frame(through):
    marked = xmp('xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" hdrgm:Version="1.0"')
    content = saved(PHOTO, "mpo", save_all=True, append_images=[Image.new("L", (6, 4))])
    result = through(content[:2] + segment(0xE1, XMP_PREFIX + marked) + content[2:])
    assert result.size == (24, 16) and b"hdrgm:Version" not in result.info["xmp"]
