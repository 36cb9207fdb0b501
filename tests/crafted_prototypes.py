"""Writes valid model files whose `IPRO` section has random fields, including extreme values."""

import struct
import zlib

import numpy as np

from tests.oracles.integer_prototypes import INDICATOR_MAP, FeatureMap

UNUSED_RUN, INDICATOR_RUN, SHARED_MAP_RUN, NEW_MAP_RUN = range(4)
MAX_FLOAT = np.finfo(np.float64).max
EXTREME_VALUES = [0.0, -0.0, 5e-324, -5e-324, 1e-40, 3.5e38, -3.5e38, MAX_FLOAT, -MAX_FLOAT]


def encode_varints(*values):
    data = bytearray()
    for value in map(int, values):
        while value >= 128:
            data.append(value % 128 + 128)
            value //= 128
        data.append(value)
    return bytes(data)


def encode_signed_varint(value):
    return encode_varints(2 * value if value >= 0 else -2 * value - 1)


def encode_packed(values, bits):
    digits = (np.ravel(values)[:, None] >> np.arange(bits)) & 1
    return np.packbits(digits.astype("u1"), bitorder="little").tobytes()


def encode_feature_map(feature_map):
    scale, fixed_offset, log2_octaves, prescaler, knots = feature_map
    data = encode_varints(16 * len(knots) + 8 * bool(prescaler) + log2_octaves)
    if prescaler:
        data += struct.pack("<d", prescaler[0]) + encode_signed_varint(prescaler[1])
    data += struct.pack("<f", scale)[2:] + encode_signed_varint(fixed_offset)
    return data + b"".join(struct.pack("<H", level << 6 | code // 4) for level, code in knots)


def encode_projection(bits, centers, packed_multipliers, stored_weights):
    scalings = map(struct.Struct("<iH").pack, centers, packed_multipliers, strict=True)
    header = encode_varints(len(centers), bits)
    return header + b"".join(scalings) + encode_packed(stored_weights, bits)


def encode_prototypes(counts_per_class, bits, step, gamma, penalty_unit, penalties, stored_values):
    extra_counts = np.asarray(counts_per_class) - 1
    n_extra = int(extra_counts.sum())
    return (
        encode_varints(n_extra)
        + struct.pack("<BBiI", bits, step, gamma, penalty_unit)
        + encode_packed(extra_counts, n_extra.bit_length())
        + encode_packed(penalties, 8)
        + encode_packed(stored_values, bits)
    )


def build_model_file(tie_break_order, fields):
    """Return a file whose labels are the class ids. `fields` is the rest of the `IPRO` section."""
    n_classes = len(tie_break_order)
    names = [str(class_id).encode() for class_id in range(n_classes)]
    labels = b"\3<i8" + encode_varints(n_classes) + b"".join(bytes([len(n)]) + n for n in names)
    sections = {b"LABL": labels, b"IPRO": encode_varints(n_classes, *tie_break_order) + fields}
    body = b"\x89PPCRS\r\n" + struct.pack("<HH", 1, len(sections))
    body += b"".join(tag + struct.pack("<Q", len(data)) for tag, data in sections.items())
    for data in sections.values():
        body += bytes(-len(body) % (64 if len(data) >= 4096 else 8)) + data
    return body + struct.pack("<I", zlib.crc32(body))


def draw_integer(rng, low, high):
    """Return `low` or `high` with probability 1/8 each, and otherwise an integer in that range."""
    return int(rng.choice([low, high, rng.integers(low, high + 1)], p=[1 / 8, 1 / 8, 3 / 4]))


def draw_feature_map(rng):
    magnitude = min(np.ldexp(int(rng.integers(128, 256)), draw_integer(rng, -60, 60) - 7), 2.0**60)
    origin = rng.choice([rng.normal(), 1.7e18, rng.choice(EXTREME_VALUES)])
    exponent = draw_integer(rng, *rng.choice([(-1022, 1022), (-20, 20)]))
    n_knots = rng.choice([0, 0, 1, 2, 5, 32])
    levels = {draw_integer(rng, 0, 1023) for _ in range(n_knots)}
    while len(levels) < n_knots:
        levels.add(draw_integer(rng, 0, 1023))
    return FeatureMap(
        scale=float(rng.choice([-1, 1]) * magnitude),
        fixed_offset=draw_integer(rng, *rng.choice([(-(2**21), 2**21), (-512, 512)])),
        log2_octaves=int(rng.integers(5)),
        prescaler=(float(origin), exponent) if rng.random() < 0.4 else None,
        knots=tuple((level, 4 * draw_integer(rng, 0, 63) + 2) for level in sorted(levels)),
    )


@np.errstate(over="ignore", under="ignore")
def draw_values(rng, feature_map, n_rows):
    """Return finite inputs, most of them within a few f32 ulps of a boundary between two levels."""
    bits = 0x3F800000 + (rng.integers(-8, 1032, n_rows) << (13 + feature_map.log2_octaves))
    scaled = (bits + rng.integers(-2, 3, n_rows)).astype(np.int32).view(np.float32)
    values = (scaled.astype(np.float64) + feature_map.fixed_offset / 256) / feature_map.scale
    if feature_map.prescaler:
        values = np.ldexp(values, -feature_map.prescaler[1]) + feature_map.prescaler[0]
    values = np.where(rng.random(n_rows) < 0.1, rng.choice(EXTREME_VALUES, n_rows), values)
    return values.clip(-MAX_FLOAT, MAX_FLOAT)


def draw_runs(rng, kinds):
    """Return the encoded runs of `kinds`, and the map of each input, which is None if unused."""
    data, maps, last_map = b"", [], INDICATOR_MAP
    for kind in kinds:
        length = int(rng.integers(1, 5))
        data += encode_varints((length - 1) << 2 | kind)
        for _ in range(length):
            if kind == NEW_MAP_RUN:
                last_map = draw_feature_map(rng)
                data += encode_feature_map(last_map)
            maps.append({UNUSED_RUN: None, INDICATOR_RUN: INDICATOR_MAP}.get(kind, last_map))
    return encode_varints(len(maps)) + data, maps


def draw_projection(rng, n_used, n_outputs, bits):
    """Return an encoded projection. Most outputs are scaled so that they do not saturate."""
    stored = rng.integers(2**bits, size=(n_outputs, n_used))
    weights = 2 * stored - 3 if bits == 2 else stored - 2 ** (bits - 1)
    multipliers = (2**20 / np.maximum(np.linalg.norm(weights, axis=1), 1)).astype(int)
    exponents = np.maximum(np.frexp(multipliers)[1] - 12, 0)
    centers, packed = 128 * weights.sum(axis=1), exponents << 12 | multipliers >> exponents
    for output in np.flatnonzero(rng.random(n_outputs) < 0.15):
        centers[output] = draw_integer(rng, -(2**30), 2**30)
    for output in np.flatnonzero(rng.random(n_outputs) < 0.2):
        packed[output] = draw_integer(rng, 0, 65535)
    return encode_projection(bits, centers, packed, stored)


def draw_model(seed, n_rows=35, **overrides):
    """Return a random model file, and `n_rows` queries that cover the levels of its maps.

    `overrides` replace the random `kinds` of the runs, `n_outputs`, `weight_bits`, `bits`,
    `counts_per_class`, `gamma` or `penalty_unit`.
    """
    rng = np.random.default_rng(seed)

    def choose(name, random_value):
        return overrides.pop(name, random_value)

    kinds = rng.permutation([NEW_MAP_RUN, *rng.integers(4, size=rng.integers(8))])
    runs, maps = draw_runs(rng, choose("kinds", kinds.tolist()))
    n_used = sum(feature_map is not None for feature_map in maps)
    n_outputs = choose("n_outputs", int(rng.choice([0, 0, 0, 1, 3, 8, 17, 37])))
    weight_bits, bits = (
        choose(name, int(rng.choice([2, 4, 8]))) for name in ("weight_bits", "bits")
    )
    projection = draw_projection(rng, n_used, n_outputs, weight_bits) if n_outputs else b"\0"

    counts = 1 + rng.integers(rng.choice([1, 3, 40]), size=rng.choice([1, 2, 3, 4, 17]))
    counts, dimension = choose("counts_per_class", counts), n_outputs or n_used
    step = draw_integer(rng, 1, 255 // (2**bits - 1))
    # With the typical values, many prototypes have a kernel weight above 0.
    typical_gamma = int(rng.uniform(0.2, 2) * 2**16 / dimension**0.5)
    gammas = [typical_gamma, 1, 2 ** rng.uniform(0, 31), 2**31 - 1]
    gamma = choose("gamma", int(rng.choice(gammas, p=[0.7, 0.05, 0.2, 0.05])))
    penalty_unit = choose("penalty_unit", int(rng.choice([0, 1, 13, 50, 2**21])))
    assert not overrides, f"unknown overrides: {list(overrides)}"
    penalties = [draw_integer(rng, 0, 255) for _ in range(sum(counts))]
    stored = rng.integers(2**bits, size=(sum(counts), dimension))
    prototypes = encode_prototypes(counts, bits, step, gamma, penalty_unit, penalties, stored)

    columns = [draw_values(rng, feature_map or INDICATOR_MAP, n_rows) for feature_map in maps]
    model_bytes = build_model_file(rng.permutation(len(counts)), runs + projection + prototypes)
    return model_bytes, np.column_stack(columns)
