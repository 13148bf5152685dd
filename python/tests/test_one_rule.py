"""Values of every type go by every route into columns of every type, and each is unchanged or refused."""

import contextlib
import json
import random
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pilum
from generated_values import AN_ID, DAY, NESTINGS, TYPES, generate, innermost, meaning, plain

LIBRARY_ERRORS = (pa.ArrowException, pl.exceptions.PolarsError, ValueError, TypeError, OverflowError)


def as_objects(values):
    return values.to_pylist()


def as_numpy(values):
    return values.to_numpy(zero_copy_only=False)


def as_pandas(values):
    return pa.table({"a": values}).to_pandas()["a"]


def as_arrow_in_pandas(values):
    return pd.Series(pd.arrays.ArrowExtensionArray(values))


def as_polars(values):
    # Polars panics on these.
    if any(word in str(values.type) for word in ("decimal256", "interval", "run_end", "+05:30")):
        raise TypeError("Polars lacks this type")
    return pl.DataFrame(pa.table({"a": values}))["a"]


def held(form, values):
    """`values` in another library's form; None if that cannot hold them."""
    with contextlib.suppress(*LIBRARY_ERRORS):
        other = form(values)
        if meanings(other) == meanings(values):
            return other
    return None


def meanings(values):
    if isinstance(values, pl.Series):
        values = values.to_arrow()
    if isinstance(values, pd.Series) and isinstance(values.dtype, pd.ArrowDtype):
        values = pa.array(values)
    return [meaning(value) for value in values]


def by_update(table, values):
    table.append({"key": [0]})
    table.update({"a": values[0]})


def by_function(table, values):
    table.append({"key": [0]})
    table.add_columns(lambda _: {"a": values}, replace=True, schema=[table.schema.field("a")])


def by_workers(table, values):
    pilum.distributed.write(map, lambda _: {"a": values}, [0], table.path, "append")
    table.refresh()


def by_schema(table, values):
    pilum.write({"a": values}, table.path, "overwrite", table.schema)
    table.refresh()


# The form of the values, how they are written, and whether that may round a float.
ROUTES = {
    "arrow": (lambda values: values, lambda table, values: table.append(pa.table({"a": values})), False),
    "columns": (as_objects, lambda table, values: table.append({"a": values}), True),
    "rows": (as_objects, lambda table, values: table.append({"a": value} for value in values), True),
    "scalars": (list, lambda table, values: table.append({"a": values}), False),
    "numpy": (as_numpy, lambda table, values: table.append({"a": values}), True),
    "pandas": (as_pandas, lambda table, values: table.append(values.to_frame("a")), True),
    "arrow in pandas": (as_arrow_in_pandas, lambda table, values: table.append(values.to_frame("a")), False),
    "polars": (as_polars, lambda table, values: table.append(values.to_frame("a")), False),
    "upsert": (as_objects, lambda table, values: table.upsert([{"key": 0, "a": values[0]}]), True),
    "update": (as_objects, by_update, True),
    "function": (lambda values: values, by_function, True),
    "workers": (as_objects, by_workers, True),
    "schema": (lambda values: values, by_schema, True),
}


def is_kept(given, stored, source, target, may_round):
    """Whether `stored` is `given`, or differs from it in one of the ways that the manual allows."""
    source, target = plain(source), plain(target)
    if stored == given or (given == str(AN_ID) and target == pa.uuid() and stored == AN_ID.bytes):
        return True
    if target == pa.json_() and isinstance(stored, str) and not isinstance(given, str):
        return meaning(json.loads(stored)) == given
    if not isinstance(given, Fraction) or not isinstance(stored, Fraction):
        return False
    if pa.types.is_floating(source) and pa.types.is_decimal(target):
        return stored == Fraction(repr(float(given)))
    if not may_round or not pa.types.is_floating(target):
        return False
    nearest = target.to_pandas_dtype()(float(given))
    if pa.types.is_decimal(source):
        return stored == meaning(nearest) and given in (
            Fraction(str(nearest)),
            Fraction(repr(float(nearest))),
        )
    return pa.types.is_floating(source) and stored == meaning(nearest)


def family(kind):
    """Types of one family take each other's values, and so are tried more."""
    meant = meaning(generate(kind, random.Random(0))[0])
    return meant[0] if isinstance(meant, tuple) else type(meant)


FAMILIES = {kind: family(kind) for kind in TYPES}


@pytest.mark.parametrize("target", TYPES, ids=str)
def test_a_value_is_stored_unchanged_or_refused(write, target):
    rng, stored_by, tables = random.Random(str(target)), set(), {}
    for source in TYPES:
        generated = generate(source, rng)
        is_related = FAMILIES[source] == FAMILIES[target]
        for route in ROUTES if is_related else rng.sample(sorted(ROUTES), 3):
            form, put, may_round = ROUTES[route]
            nesting, value = rng.choice(sorted(NESTINGS)), generated.slice(rng.randrange(len(generated)), 1)
            if (values := held(form, NESTINGS[nesting](value))) is None:
                continue
            if nesting not in tables:
                kind = NESTINGS[nesting](generate(target, rng)).type
                tables[nesting] = write(pa.schema({"key": pa.int64(), "a": kind}))
            table, case = tables[nesting], f"{meaning(value[0])} of {source}, {nesting}, by {route}"
            try:
                put(table, values)
            except pilum.InvalidInput as error:
                assert '"a"' in str(error) or "'a'" in str(error), case
                assert (source, route) != (target, "arrow"), f"{case}: {error}"
            else:
                given, stored = meaning(value[0]), innermost(meaning(table.to_arrow()["a"][-1]))
                is_missing = (
                    given == "nan" and stored is None and form in (as_objects, list, as_numpy, as_pandas)
                )
                may_round = may_round or nesting in ("list", "vector")
                assert is_missing or is_kept(given, stored, source, target, may_round), f"{case}: {stored}"
                stored_by.add(route)
            if len(table):
                table.delete("TRUE")
    assert len(stored_by) >= 4


# What a cast may make of each text.
READINGS = {
    "true": [("boolean", True)],
    "12": [("interval", 12, 0, 0)],
    "2024-03-09": [
        ("calendar", 19_791 * DAY),
        *(("instant", 19_791 * DAY - m * 60 * 10**9) for m in (0, 60, 330)),
    ],
    "14:30:00.5": [("time", 52_200_500_000_000)],
    str(AN_ID): [AN_ID.bytes],
}


@pytest.mark.parametrize("source", TYPES, ids=str)
def test_a_cast_loses_nothing_or_is_refused(write, source):
    rng, casts = random.Random(str(source)), 0
    generated = generate(source, rng)
    for target in TYPES:
        nest = NESTINGS[rng.choice(sorted(NESTINGS))]
        value = generated.slice(rng.randrange(len(generated)), 1)
        table, given = write({"a": nest(value)}), meaning(value[0])
        try:
            table.cast_column("a", nest(generate(target, rng)).type)
        except pilum.InvalidInput as error:
            assert 'column "a", row 0' in str(error) and source != target
            continue
        casts += 1
        stored = innermost(meaning(table.to_arrow()["a"][0]))
        case = f"{given} to {target}: {stored}"
        if FAMILIES[source] == FAMILIES[target]:
            assert is_kept(given, stored, source, target, True), case
        elif FAMILIES[source] is str and FAMILIES[target] is Fraction:
            assert is_kept(Fraction(Decimal(given)), stored, pa.float64(), target, True), case
        elif FAMILIES[source] is str:
            assert stored in [given.encode(), *READINGS.get(given, [])], case
        elif FAMILIES[source] == "duration" and FAMILIES[target] is str:
            assert Fraction(stored.replace("P0D", "0").replace("PT", "").strip("S")) * 10**9 == given[1], case
        elif (FAMILIES[source], FAMILIES[target]) == ("calendar", "instant"):
            # By Python's zones, as pyarrow's kernels know no daylight saving after 2037.
            offset = pa.scalar(stored[1] // 10**9, pa.timestamp("s", target.tz)).as_py().utcoffset()
            assert ("calendar", stored[1] + int(offset.total_seconds()) * 10**9) == given, case
        else:
            table.cast_column("a", nest(value).type)
            assert innermost(meaning(table.to_arrow()["a"][0])) == given, case
    assert casts


def with_a_null(values):
    if pa.types.is_run_end_encoded(values.type):
        return values
    if pa.types.is_dictionary(values.type):
        keys = with_a_null(values.indices)
        return pa.DictionaryArray.from_arrays(keys, values.dictionary, ordered=values.type.ordered)
    return pa.concat_arrays([values, pa.nulls(1, values.type)])


def in_one_list(values):
    return pa.ListArray.from_arrays([0, len(values)], values)


def flattened(meant):
    """The values at any depth, in order, without the keys of maps. pandas has one mark for NaN and null."""
    if isinstance(meant, list | dict):
        parts = meant.values() if isinstance(meant, dict) else meant
        return [value for part in parts for value in flattened(part)]
    return [] if meant == "k" else [None if meant == "nan" else meant]


@pytest.mark.parametrize("kind", TYPES, ids=str)
def test_what_one_library_wrote_the_others_read(write, kind):
    generated = with_a_null(generate(kind, random.Random(str(kind))))
    for nesting, nest in (NESTINGS | {"one list": in_one_list}).items():
        values = nest(generated)
        expected = flattened(meanings(values))
        for form in (lambda values: values, as_objects, as_pandas, as_arrow_in_pandas, as_polars):
            if (given := held(form, values)) is None or (
                nesting == "map" and form in (as_objects, as_pandas)
            ):
                continue
            table = write(given.to_frame("a") if hasattr(given, "to_frame") else {"a": given})
            case = f"{nesting}, {form.__name__}"
            assert flattened(meanings(table.to_arrow()["a"])) == expected, case
            assert flattened(meanings(table.take(np.arange(len(table)))["a"])) == expected, case
            assert flattened(meanings(table.to_pandas()["a"])) == expected, case
            if pa.types.is_interval(kind) or pa.types.is_decimal256(kind):
                with pytest.raises((pilum.Unsupported, pilum.InvalidInput), match="a"):
                    table.to_polars()
            else:
                assert flattened(meanings(table.to_polars()["a"])) == expected, case
