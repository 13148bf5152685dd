"""A reader of pilum files that follows spec/file.md and shares no code with the library.

It reads columns of one leaf, and gives fixed-width values as their bytes.
"""

import struct
import zlib
from functools import partial
from itertools import accumulate, islice

import pyarrow as pa

WORD = 2**64


def signed(number):
    return (number + WORD // 2) % WORD - WORD // 2


def blocks(count):
    return [(start, min(1024, count - start)) for start in range(0, count, 1024)]


class Cursor:
    def __init__(self, data):
        self.data, self.at = data, 0

    def take(self, length=None):
        start, self.at = self.at, len(self.data) if length is None else self.at + length
        assert self.at <= len(self.data)
        return self.data[start : self.at]

    def number(self, length=1):
        return int.from_bytes(self.take(length), "little")

    def var(self):
        byte = self.number()
        return byte if byte < 128 else byte - 128 + (self.var() << 7)

    def zig(self):
        number = self.var()
        return (number >> 1) ^ -(number & 1)

    def bits(self, count, width):
        packed = self.number((count * width + 7) // 8)
        return [packed >> (at * width) & (2**width - 1) for at in range(count)]

    def flagged(self, count):
        return [at for at, bit in enumerate(self.bits(count, 1)) if bit]

    def set(self, among):
        count = self.var()
        if 16 * count < among:
            return [self.number(2) for _ in range(count)]
        return self.flagged(among) if count < among else list(range(among))

    def sets(self, count):
        return {start + at for start, length in blocks(count) for at in self.set(length)}

    def frame(self):
        first = self.number()
        return first % 128, self.number() if first >= 128 else 0, self.zig()

    def packed(self, count):
        width, high_width, base = self.frame()
        patched = self.set(count) if high_width else []
        highs = self.bits(len(patched), high_width)
        return unframed(base, width, self.bits(count, width), patched, highs)

    def block(self, count):
        stages = self.number()
        starts = [0, *self.set(count)] if stages & 1 else range(count)
        slope = self.zig() if stages & 2 else 0
        anchors = self.packed((len(starts) + 15) // 16) if stages & 4 else [0] * count
        stored = [
            signed(rest + slope * j + anchors[j // 16]) for j, rest in enumerate(self.packed(len(starts)))
        ]
        runs = zip(stored, starts, [*starts[1:], count], strict=True)
        return [value for value, start, end in runs for _ in range(start, end)]

    def ints(self, count):
        return [value for _, length in blocks(count) for value in self.block(length)]

    def lengths(self, count):
        total, lengths = self.var(), self.ints(count)
        assert sum(lengths) == total
        return lengths

    def plain(self, count, width):
        return [self.take(length) for length in ([width] * count if width else self.lengths(count))]

    def tiered(self, count, widths):
        tiers, rest = self.bits(count, 2), self.number(len(self.data) - self.at)
        for tier in tiers:
            yield sum(2**width for width in widths[:tier]) + rest % 2 ** widths[tier]
            rest >>= widths[tier]

    def repeats(self, count, read_literals):
        repeats, codes = self.var(), []
        gaps, lengths, distances = (self.ints(repeats) for _ in range(3))
        literals = iter(read_literals(count - sum(lengths)))
        for gap, length, distance in zip(gaps, lengths, distances, strict=True):
            codes += islice(literals, gap)
            for _ in range(length):
                codes.append(codes[-distance])
        return [*codes, *literals]

    def mapping(self, width):
        def cut(number):
            return (number % 256**width).to_bytes(width, "little")

        kind = self.number()
        if kind < 2:
            origin, factor = (self.var(), self.var()) if kind else (0, 1)
            return lambda i: cut(signed(origin + i * factor))
        if kind == 2:
            scale, first = 10.0 ** self.var(), self.zig()
            listed = {first + at: cut(self.number(8)) for at in range(self.var())}
            return lambda i: listed.get(i) or struct.pack("<f" if width == 4 else "<d", i / scale)
        zeros, sign = self.var(), 8 * width - 1
        return lambda i: cut(((t := (2 ** (sign - zeros) - i) % WORD) & 1) << sign | t >> 1 << zeros)


def unframed(base, width, lows, patched, highs):
    high_of = dict(zip(patched, highs, strict=False))
    return [signed(base + low + (high_of.get(at, 0) << width)) for at, low in enumerate(lows)]


def grouped(items, lengths):
    rest = iter(items)
    return [list(islice(rest, length)) for length in lengths]


class Page:
    """`layers` are all but the last: None for a list, or a fixed size. `width` is 0 for strings."""

    def __init__(self, file, entry, tables, layers, width):
        self.file, self.layers, self.width = file, layers, width
        self.rows, _slots, _bytes, _weight, self.serial, self.offset, self.length, table = (
            entry.var() for _ in range(8)
        )
        self.header = header = file.stored(entry)
        self.layout = header.number()
        self.present = sorted(header.sets(self.rows)) if self.layout >= 128 else range(self.rows)
        self.nullable, self.compression = header.bits(len(layers) + 1, 1), header.number()
        self.codec = header.number()
        if self.codec == 1:
            self.value_of = header.mapping(width)
        elif self.codec in (2, 5):
            if self.codec == 5:
                self.has_repeats, *self.widths = header.take(5)
            count = header.var()
            mapping = header.mapping(width) if width and header.number() else None
            entries = [mapping(i) for i in header.ints(count)] if mapping else header.plain(count, width)
            self.value_of = entries.__getitem__
        elif self.codec == 6:
            self.template = header.take(header.number())
        elif self.codec == 7:
            self.prefix = header.take(header.var())
        elif self.codec in (3, 4):
            stored = Cursor(tables[table - 1])
            counts = [stored.number(2) for _ in range(14)]
            self.symbols = [bytes([byte]) for byte in range(256)]
            self.symbols += [
                stored.take(length) for length, count in enumerate(counts, 2) for _ in range(count)
            ]

    def unit(self, number, start, end):
        return Cursor(
            self.file.unit(self.offset + start, end - start - 4, 2**63 + self.serial * 2**32 + number)
        )

    def values(self, unit, slots):
        if self.codec == 0:
            return unit.plain(slots, self.width)
        if self.codec < 3:
            return [self.value_of(i) for i in unit.ints(slots)]
        if self.codec == 5:
            ranks = partial(unit.tiered, widths=self.widths)
            return [
                self.value_of(i) for i in (unit.repeats(slots, ranks) if self.has_repeats else ranks(slots))
            ]
        if self.codec == 6:
            lengths, digits = unit.lengths(slots), iter(unit.bits(2 * (len(unit.data) - unit.at), 4))
            spellings = {0xFE: b"0123456789abcdef", 0xFF: b"0123456789ABCDEF"}
            return [
                bytes(
                    spellings[byte][next(digits)] if byte in spellings else byte
                    for byte in self.template[:length]
                )
                for length in lengths
            ]
        if self.codec == 7:
            return [self.prefix + unit.take(n - len(self.prefix)) if n else b"" for n in unit.lengths(slots)]
        _length, lengths = unit.var(), unit.lengths(slots)
        if self.codec == 4:
            codes = unit.repeats(sum(lengths), unit.ints)
        else:
            codes = unit.bits(sum(lengths), max(9, (len(self.symbols) - 1).bit_length()))
        return [b"".join(self.symbols[code] for code in string) for string in grouped(codes, lengths)]

    def items(self, unit, count, depth=0):
        nulls = unit.sets(count) if self.nullable[depth] else ()
        if depth == len(self.layers):
            items = self.values(unit, count)
        else:
            lengths = unit.lengths(count) if self.layers[depth] is None else [self.layers[depth]] * count
            items = grouped(self.items(unit, sum(lengths), depth + 1), lengths)
        return [None if at in nulls else item for at, item in enumerate(items)]

    def unit_rows(self, unit, count):
        if self.compression:
            plain, stored = unit.var(), unit.take(unit.var())
            codec = ["lz4_raw", "zstd"][self.compression - 1]
            unit = Cursor(
                stored if len(stored) == plain else pa.decompress(stored, plain, codec, asbytes=True)
            )
        return self.items(unit, count)

    def mini_block(self, count):
        most, extra = 2 ** self.header.number(), self.header.var()
        counts = [min(most, count - first) for first in range(0, count, most)]
        bounds = [0, *accumulate(self.header.ints(len(counts) + extra))]
        for number, rows in enumerate(self.header.ints(len(counts) + extra) if extra else counts):
            yield from self.unit_rows(self.unit(number, *bounds[number : number + 2]), rows)

    def constant(self, count):
        rows = self.unit_rows(self.header, min(count, 2 ** self.header.number()))
        return [rows[row % len(rows)] for row in range(count)]

    def strided(self, count):
        stride, slots = self.length // count, self.layers[0] if self.layers else 1
        if self.codec:
            (width, high_width, base), patches = self.header.frame(), self.header.var()
        for row in range(count):
            unit = self.unit(row, row * stride, (row + 1) * stride)
            if self.codec:
                lows, patched = unit.bits(slots, width), unit.flagged(slots) if high_width else []
                values = [
                    self.value_of(i)
                    for i in unframed(base, width, lows, patched, unit.bits(patches, high_width))
                ]
            else:
                values = unit.plain(slots, self.width)
            yield values if self.layers else values[0]

    def indexed(self, count):
        at = self.length - 4 * count - 8 * -(-count // 64)
        for first in range(0, count, 64):
            rows = min(64, count - first)
            bounds = self.unit(2**31 + first // 64, at, at := at + 4 * rows + 8).bits(rows + 1, 32)
            for row in range(rows):
                yield from self.unit_rows(self.unit(first + row, *bounds[row : row + 2]), 1)

    def read(self):
        layout = [self.mini_block, self.constant, self.strided, self.indexed][self.layout % 128]
        stored = dict(zip(self.present, layout(len(self.present)), strict=True))
        return [stored.get(row) for row in range(self.rows)]


class File:
    def __init__(self, path):
        self.data = path.read_bytes()
        self.low, self.high, length = struct.unpack_from("<QQI", self.data, -44)
        footer = Cursor(self.unit(len(self.data) - 44 - length, length + 32, WORD - 1)[:length])
        self.rows, _schema = footer.var(), self.ref(footer)
        self.starts = footer.bits(footer.var(), 32)
        self.entries = footer.take()

    def unit(self, offset, length, place):
        odd, unit = 0x9E3779B97F4A7C15, Cursor(self.data[offset : offset + length + 4])
        mixed, contents = (self.low ^ place) * odd % WORD, unit.take(length)
        assert unit.number(4) == zlib.crc32(contents) ^ ((mixed ^ mixed >> 32 ^ self.high) * odd % WORD) >> 32
        return contents

    def ref(self, cursor):
        offset, length = cursor.var(), cursor.var()
        return self.unit(offset, length, offset) if offset else cursor.take(length)

    def stored(self, cursor):
        return Cursor(self.ref(cursor))

    def column(self, number, layers, width):
        """Its rows, its zones as (rows, nulls, NaNs, least, greatest), and its pages."""
        leaf = self.stored(Cursor(self.entries[self.starts[number] :]))
        assert leaf.var() == 1
        tables, zones = [self.ref(leaf) for _ in range(leaf.var())], self.stored(leaf)
        count = zones.var() if zones.data else 0
        fields = zip(*[zones.ints(count) for _ in range(7)], strict=True)
        zones = [(*counts, a % WORD + b * WORD, c % WORD + d * WORD) for *counts, a, b, c, d in fields]
        pages = [Page(self, leaf, tables, layers, width) for _ in range(leaf.var())]
        return [row for page in pages for row in page.read()], zones, pages
