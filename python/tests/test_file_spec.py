"""The specification is enough to read what pilum writes."""

import numpy as np
import pyarrow as pa

import pilum
from second_reader import Cursor, File

ROWS = 1100


def shape(kind):
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        layers, width = shape(kind.value_type)
        return [getattr(kind, "list_size", None), *layers], width
    return [], 0 if kind in (pa.string(), pa.binary()) else max(1, kind.bit_width // 8)


def raw(scalar):
    if not scalar.is_valid:
        return None
    if shape(scalar.type)[0]:
        return [raw(item) for item in scalar.values]
    return pa.array([scalar]).buffers()[-1].to_pybytes()[: shape(scalar.type)[1] or None]


def sample():
    random = np.random.default_rng(0)
    row = np.arange(ROWS)
    rare = row % 100 == 3
    words = np.array(["sedan", "suv", "truck", "bus"])
    skewed = random.integers(0, np.where(random.random((ROWS, 128)) < 0.1, 4096, 128)).astype(np.float32)
    tokens = random.zipf(1.3, (ROWS, 40)) % 997 * 31 % 9973
    names = ["_".join(random.choice(words, 12)) for _ in range(ROWS + 1)]
    columns = {
        "slope": 5000 - 3 * row,
        "runs": random.integers(0, 2**20, ROWS).repeat(90)[:ROWS],
        "anchors": random.integers(0, 2**30, ROWS).repeat(16)[:ROWS] + random.integers(0, 8, ROWS),
        "patched": random.integers(0, np.where(rare, 2**40, 8)),
        "scaled": pa.array(random.integers(-9, 50, ROWS)).cast(pa.decimal128(25, 2)),
        "flag": pa.array(random.random(ROWS) < 0.5, mask=row % 4 == 0),
        "alp": np.where(rare, -0.0, random.integers(0, 4096, ROWS) / 100),
        "float_bits": random.normal(size=ROWS).astype(np.float32) * np.float32(1e-12),
        "numbers": random.choice(random.integers(0, 2**63, 5), ROWS),
        "words": random.choice(words, ROWS),
        "sentences": [" ".join(random.choice(words, 8)) for _ in row],
        "uneven": [random.bytes(5000 if at == 9 else 2) for at in row],
        "constant": ["same"] * ROWS,
        "sparse": pa.array(row, mask=~rare),
        "lists": [[[at] * (at % 3), None] if at % 7 else None for at in range(ROWS)],
        "vectors": pa.FixedSizeListArray.from_arrays(skewed.ravel(), 128),
        "hashes": pa.array([random.bytes(300) for _ in row], pa.binary(300)),
        "tokens": [ids[: at % 40] for at, ids in enumerate(tokens)],
        "padded": [[*ids[: at % 40], *[0] * (96 - at % 40)] for at, ids in enumerate(tokens)],
        "ids": [None if at % 9 == 0 else f"{random.bytes(9).hex()[1:]}-4" for at in row],
        "images": [b"header" * 9 + random.bytes(520 + at % 3) for at in row],
        "sources": ["".join(f"{names[at + line % 2]} = {line}\n" for line in range(9)) for at in row],
        "large": [random.bytes(50) * 20 for _ in row],
    }
    logs = pa.field("logs", pa.string(), metadata={"pilum:compression": "zstd"})
    return pa.table(columns).append_column(logs, [[f"GET /scenes/{at}" for at in row]])


def test_a_second_reader_agrees_on_every_layout_and_codec(tmp_path):
    data = sample()
    pilum.write(data, tmp_path / "table")
    (path,) = (tmp_path / "table" / "files").glob("*.pilum")
    file, pages, zones = File(path), [], {}
    for number, field in enumerate(data.schema):
        rows, zones[field.name], its_pages = file.column(number, *shape(field.type))
        assert rows == [raw(scalar) for scalar in data[number]], field.name
        pages += its_pages
    assert {page.layout for page in pages} == {0, 1, 2, 3, 128}
    assert {page.codec for page in pages} == set(range(8))
    assert {page.has_repeats for page in pages if page.codec == 5} == {0, 1}
    assert {page.compression for page in pages} == {0, 1, 2}
    assert zones["sparse"] == [(ROWS, ROWS - 11, 0, 3, 1003)]
    bus, truck = (int.from_bytes(word.ljust(16, b"\0"), "big") - 2**127 for word in (b"bus", b"truck"))
    assert zones["words"] == [(ROWS, 0, 0, bus, truck)]
    assert zones["lists"] == []


def test_the_worked_example_of_a_block():
    assert Cursor(bytes.fromhex("00021424")).block(3) == [10, 11, 12]
