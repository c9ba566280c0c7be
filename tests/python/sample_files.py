"""Small files of the formats that the command reads, as other programs write them."""

import gzip
import io
import struct

import nibabel
import numpy as np
import tifffile
from PIL import Image


def saved(picture, form, **options):
    stream = io.BytesIO()
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(stream, form, **options)
    return stream.getvalue()


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def tiff_bytes(*arrays, bigtiff=False, byteorder=None, imagej=False, ome=None, **options):
    """An entry of `arrays` may be a pair of an array and its own options."""
    stream = io.BytesIO()
    with tifffile.TiffWriter(stream, bigtiff=bigtiff, byteorder=byteorder, imagej=imagej, ome=ome) as file:
        for entry in arrays:
            array, own = entry if isinstance(entry, tuple) else (entry, {})
            file.write(array, **{**options, **own})
    return stream.getvalue()


def nifti_bytes(array, affine=None, kind=nibabel.Nifti1Image, order="<", scaling=None):
    header = kind.header_class(endianness=order)
    image = kind(array, np.eye(4) if affine is None else affine, header, dtype=array.dtype)
    image.set_qform(image.affine, 1)
    image.header.set_xyzt_units("mm")
    if scaling:
        image.header.set_slope_inter(*scaling)
    return image.to_bytes()


def bmp_bytes(width, height, bits, data, compression=0, palette=(), masks=(), header_size=40):
    table = b"".join(bytes([*color[::-1], 0][: 3 if header_size == 12 else 4]) for color in palette)
    if header_size == 12:
        header = struct.pack("<IHHHH", 12, width, height, 1, bits)
    else:
        fields = header_size, width, height, 1, bits, compression, len(data), 0, 0, len(palette), 0, *masks
        header = struct.pack(f"<IiiHH{6 + len(masks)}I", *fields).ljust(header_size, b"\0")
    start = 14 + len(header) + len(table)
    return b"BM" + struct.pack("<III", start + len(data), 0, start) + header + table + data


def y4m_bytes(frames, parameters="F25:1 Ip A1:1 C420jpeg", frame_line=b"FRAME\n"):
    """A frame is a list of planes."""
    height, width = frames[0][0].shape
    header = f"YUV4MPEG2 W{width} H{height} {parameters}\n".encode()
    return header + b"".join(frame_line + b"".join(plane.tobytes() for plane in frame) for frame in frames)


def pictures_of_each_format():
    picture = noise(20, 18, 3)
    return {
        "plain.tif": saved(picture, "TIFF"),
        "lzw.tif": saved(picture, "TIFF", compression="tiff_lzw", dpi=(300, 300)),
        "jpeg.tif": saved(picture, "TIFF", compression="jpeg"),
        "tiled.tif": tiff_bytes(picture, tile=(16, 16), compression="zlib", bigtiff=True),
        "pyramid.tif": tiff_bytes((picture, {"subifds": 1}), (picture[::2, ::2], {"subfiletype": 1})),
        "lossy.webp": saved(picture, "WEBP"),
        "lossless.webp": saved(noise(20, 18, 4), "WEBP", lossless=True, xmp=b"<x/>"),
        "plain.bmp": saved(picture, "BMP"),
        "palette.bmp": saved(Image.fromarray(picture).quantize(9), "BMP"),
        "runs.bmp": bmp_bytes(3, 2, 8, bytes([3, 1, 0, 0, 0, 3, 1, 0, 1, 0, 0, 1]), 1, [(0, 0, 0), (9, 8, 7)]),
        "flat.nii": nifti_bytes(picture[..., 0]),
        "packed.nii.gz": gzip.compress(nifti_bytes(picture[..., 0], kind=nibabel.Nifti2Image), mtime=0),
        "frame.y4m": y4m_bytes([[picture[..., 0], picture[:10, :9, 1], picture[:10, :9, 2]]]),
    }


def stacks_of_each_format():
    stack = noise(4, 5, 6)
    return {
        "shaped.tif": tiff_bytes(stack, photometric="minisblack", compression="zlib"),
        "imagej.tif": tiff_bytes(stack, imagej=True, truncate=True, metadata={"axes": "ZYX"}),
        "ome.tif": tiff_bytes(stack, ome=True, photometric="minisblack", metadata={"axes": "ZYX"}),
        "scaled.nii": nifti_bytes(stack.astype(np.int16), order=">", scaling=(2, 1)),
    }
