"""Reference prediction from the `IPRO` section of a model file, following docs/file-format.md.

All integers are int64 or Python integers, so that an overflow in the native code is a mismatch.
"""

import struct
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tests.oracles.learned import open_section, read_varint, read_varint_list


class FeatureMap(NamedTuple):
    scale: float
    fixed_offset: int
    log2_octaves: int = 0
    # The origin and the exponent.
    prescaler: tuple[float, int] | None = None
    # The level and the code of each knot.
    knots: tuple[tuple[int, int], ...] = ()


INDICATOR_MAP = FeatureMap(0.5, -256)


class Projection(NamedTuple):
    centers: np.ndarray
    multipliers: np.ndarray
    # The shape is (n_outputs, n_used).
    weights: np.ndarray


class Section(NamedTuple):
    tie_break_order: list[int]
    # The map of each used feature, by input index.
    maps: dict[int, FeatureMap]
    projection: Projection | None
    gamma: int
    counts_per_class: np.ndarray
    # Each is already multiplied by the penalty unit.
    penalties: np.ndarray
    coordinates: np.ndarray


def read_struct(stream, layout):
    return struct.unpack(layout, stream.read(struct.calcsize(layout)))


def read_signed_varint(stream):
    zigzag = read_varint(stream)
    return -(zigzag + 1) // 2 if zigzag % 2 else zigzag // 2


def read_packed(stream, count, bits):
    data = np.frombuffer(stream.read((count * bits + 7) // 8), "u1")
    digits = np.unpackbits(data, bitorder="little")[: count * bits].reshape(count, bits)
    return digits @ (1 << np.arange(bits))


def read_feature_map(stream):
    header = read_varint(stream)
    prescaler = (*read_struct(stream, "<d"), read_signed_varint(stream)) if header & 8 else None
    (scale,) = struct.unpack("<f", bytes(2) + stream.read(2))
    fixed_offset = read_signed_varint(stream)
    knots = tuple(
        (knot >> 6, 4 * (knot & 63) + 2) for knot in read_struct(stream, f"<{header >> 4}H")
    )
    return FeatureMap(scale, fixed_offset, header & 7, prescaler, knots)


def read_runs(stream):
    """Return the map of each used feature, by input index."""
    n_inputs, start, maps, last_map = read_varint(stream), 0, {}, INDICATOR_MAP
    while start < n_inputs:
        header = read_varint(stream)
        kind, end = header & 3, start + (header >> 2) + 1
        for input_index in range(start, end) if kind else ():
            if kind == 3:
                last_map = read_feature_map(stream)
            maps[input_index] = INDICATOR_MAP if kind == 1 else last_map
        start = end
    return maps


def read_projection(stream, n_used):
    if (n_outputs := read_varint(stream)) == 0:
        return None
    (bits,) = read_struct(stream, "B")
    centers, packed = np.array([read_struct(stream, "<iH") for _ in range(n_outputs)]).T
    stored = read_packed(stream, n_outputs * n_used, bits).reshape(n_outputs, n_used)
    weights = 2 * stored - 3 if bits == 2 else stored - 2 ** (bits - 1)
    return Projection(centers, (packed & 4095) << (packed >> 12), weights)


def read_section(model_bytes):
    """Parse the `IPRO` section of a valid model file."""
    stream = open_section(model_bytes, b"IPRO")
    tie_break_order, maps = read_varint_list(stream), read_runs(stream)
    projection = read_projection(stream, len(maps))
    dimension = len(maps) if projection is None else len(projection.centers)
    n_classes, n_extra = len(tie_break_order), read_varint(stream)
    bits, step, gamma, penalty_unit = read_struct(stream, "<BBiI")
    counts_per_class = 1 + read_packed(stream, n_classes, n_extra.bit_length())
    penalties = read_packed(stream, n_classes + n_extra, 8) * penalty_unit
    stored = read_packed(stream, len(penalties) * dimension, bits).reshape(-1, dimension)
    assert not stream.read()
    coordinates = (255 - step * (2**bits - 1)) // 2 + step * stored
    return Section(
        tie_break_order, maps, projection, gamma, counts_per_class, penalties, coordinates
    )


@np.errstate(over="ignore", under="ignore")
def compute_levels(feature_map, values):
    if feature_map.prescaler:
        origin, exponent = feature_map.prescaler
        values = (values - origin) * 2.0**exponent
    scale = np.float32(feature_map.scale)
    offset = np.float32(feature_map.fixed_offset) / np.float32(256) / scale
    bits = ((values.astype(np.float32) - offset) * scale).view(np.int32).astype(np.int64)
    return np.clip((bits - 0x3F800000) >> (13 + feature_map.log2_octaves), 0, 1023)


def compute_codes(feature_map, levels):
    if not (knots := feature_map.knots):
        return levels >> 2
    codes = np.where(levels <= knots[0][0], knots[0][1], knots[-1][1])
    for (start, start_code), (end, end_code) in pairwise(knots):
        weighted_sums = start_code * (end - levels) + end_code * (levels - start)
        interpolated = (weighted_sums + (end - start) // 2) // (end - start)
        codes = np.where((start <= levels) & (levels < end), interpolated, codes)
    return codes


def compute_queries(section, X):
    """Return the codes that are compared with the prototypes, with a row for each row of `X`."""
    X = np.asarray(X, np.float64)
    codes = np.column_stack(
        [
            compute_codes(feature_map, compute_levels(feature_map, X[:, input_index]))
            for input_index, feature_map in section.maps.items()
        ]
    )
    if section.projection is None:
        return codes
    centers, multipliers, weights = section.projection
    return np.clip((((codes @ weights.T - centers) * multipliers) >> 20) + 128, 0, 255)


def compute_masses(section, X):
    queries = compute_queries(section, X)
    distances = np.array([((query - section.coordinates) ** 2).sum(axis=1) for query in queries])
    costs = distances + section.penalties
    min_exponent = (len(section.penalties) - 1).bit_length() << 26
    max_difference = (2**31 - 1 - min_exponent) // section.gamma
    differences = np.minimum(costs - costs.min(axis=1, keepdims=True), max_difference)
    exponents = differences * section.gamma + min_exponent
    fractions = (exponents >> 11) & 32767
    slopes = 21944 - ((fractions * 5560) >> 15)
    kernel_weights = (2**30 - fractions * slopes) >> (exponents >> 26)
    class_offsets = np.cumsum(section.counts_per_class) - section.counts_per_class
    return 1 + np.add.reduceat(kernel_weights, class_offsets, axis=1)


def predict_from_bytes(model_bytes, X):
    """Return the class ids and the probabilities that the serialized model defines for `X`."""
    section = read_section(model_bytes)
    masses, order = compute_masses(section, X), np.array(section.tie_break_order)
    class_ids = order[masses[:, order].argmax(axis=1)]
    probabilities = masses / masses.sum(axis=1, keepdims=True)
    (tied_rows,) = np.nonzero((masses == masses.max(axis=1, keepdims=True)).sum(axis=1) > 1)
    tied_winners = tied_rows, class_ids[tied_rows]
    probabilities[tied_winners] = np.nextafter(probabilities[tied_winners], np.inf)
    return class_ids, probabilities
