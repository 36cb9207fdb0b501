"""Reference prediction from the `PROT` section of a model file, following docs/file-format.md."""

import io
import struct

import numpy as np
from scipy.spatial.distance import cdist


def open_section(model_bytes, requested_tag):
    """Return a stream over the section of the model file whose tag is `requested_tag`."""
    offset = 12 + 12 * (n_sections := struct.unpack_from("<H", model_bytes, 10)[0])
    for tag, size in struct.iter_unpack("<4sQ", model_bytes[12 : 12 + 12 * n_sections]):
        offset += -offset % (64 if size >= 4096 else 8)
        if tag == requested_tag:
            return io.BytesIO(model_bytes[offset : offset + size])
        offset += size
    raise KeyError(requested_tag)


def read_varint(stream):
    """Read an unsigned LEB128 integer."""
    byte = stream.read(1)[0]
    return byte if byte < 128 else byte - 128 + 128 * read_varint(stream)


def read_varint_list(stream):
    return [read_varint(stream) for _ in range(read_varint(stream))]


def read_array(stream, dtype):
    """Read a length-prefixed array of the one-byte type `dtype`, skipping its alignment padding."""
    size = read_varint(stream)
    stream.read(-stream.tell() % 64 if size >= 4096 else 0)
    return np.frombuffer(stream.read(size), dtype).astype(int)


def read_scaler(stream):
    """Return (scales, offsets), which are stored as bfloat16 and as int16 multiples of 1/64."""
    pairs = np.frombuffer(stream.read(4 * read_varint(stream)), "<i2").reshape(-1, 2)
    return (pairs[:, 0].astype("<i4") << 16).view("<f4").astype(float), pairs[:, 1] / 64


def predict_proba_from_bytes(model_bytes, X):
    """Return the class probabilities that the serialized model defines for the rows of `X`."""
    stream = open_section(model_bytes, b"PROT")
    is_8_bit, counts_per_class = read_varint(stream), read_varint_list(stream)
    gamma, inverse_temperature = struct.unpack("<ff", stream.read(8))
    read_varint_list(stream)  # The tie-break order does not affect these probabilities.
    input_scales, input_offsets = read_scaler(stream)
    projection = read_array(stream, "i1")
    output_scales, output_offsets = read_scaler(stream)
    levels = read_array(stream, "u1")
    levels = levels if is_8_bit else 17 * np.c_[levels % 16, levels // 16].ravel()

    values = X * input_scales + input_offsets
    compressed_tails = np.sign(values) * (1 + 2 * np.sqrt(abs(abs(values) - 2)))
    values = np.where(abs(values) > 3, compressed_tails, values)
    if len(projection):
        values = values @ projection.reshape(-1, X.shape[1]).T
    codes = np.rint(np.clip(values * output_scales + output_offsets, 0, 255))

    n_prototypes = sum(counts_per_class)
    prototypes = levels[: n_prototypes * codes.shape[1]].reshape(n_prototypes, -1)
    distances = cdist(codes, prototypes, "sqeuclidean")
    exponents = -gamma * (distances - distances.min(1, keepdims=True))
    kernel_weights = np.exp2(np.maximum(exponents, -60))
    class_offsets = np.cumsum([0, *counts_per_class[:-1]])
    class_scores = np.add.reduceat(kernel_weights, class_offsets, axis=1) ** inverse_temperature
    return class_scores / class_scores.sum(axis=1, keepdims=True)
