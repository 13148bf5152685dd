"""Random expressions on random data give what DuckDB does, as columns and as filters, indexed or not.

What the manual lists as a deliberate difference is left out.
"""

import json
import math
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

import pilum
from pilum import sql

ROWS = 1500
WORDS = ["", "a", "ab", " abc ", "Ab,c", "a%", "b,a,b", "it's", "é", "Éaß", "12", "-7", "x1y22"]
FLOATS = [-0.0, 0.0, 0.1, 2.5, -3.5, 1e16, 1e-5, math.inf, -math.inf, math.nan]
START = datetime(1969, 12, 20, 22)


def document(rng):
    user = {"id": rng.randint(-3, 9), "plan": rng.choice(["pro", "free", 'q"é', None])}
    parts = {"user": user, "tags": rng.sample(WORDS, rng.randint(0, 3)), "ok": rng.random() < 0.5}
    kept = {key: value for key, value in parts.items() if rng.random() < 0.8}
    return json.dumps(kept, separators=(",", ":"), ensure_ascii=False)


def some(rng, make):
    return [make(rng) if rng.random() < 0.85 else None for _ in range(rng.randint(0, 3))]


def small(rng):
    return rng.randint(-9, 9)


def word(rng):
    return rng.choice(WORDS)


def moment(rng):
    return START + timedelta(hours=rng.randint(0, 20_000), milliseconds=rng.choice([0, 0, 1500]))


BOX = pa.struct({"label": pa.string(), "size": pa.int64()})
COLUMNS = {
    "i": (pa.int64(), small),
    "big": (pa.int64(), lambda rng: rng.choice([rng.randint(-(10**6), 10**6), 0, 5])),
    "n": (pa.int32(), small),
    "price": (pa.decimal128(9, 2), lambda rng: Decimal(rng.randint(-900, 900)) / 100),
    "f": (pa.float64(), lambda rng: rng.choice([*FLOATS, rng.uniform(-9, 9)])),
    "flag": (pa.bool_(), lambda rng: rng.random() < 0.4),
    "s": (pa.string(), word),
    "kind": (pa.dictionary(pa.int8(), pa.string()), word),
    "d": (pa.date32(), lambda rng: date(1969, 12, 1) + timedelta(days=rng.randint(0, 900))),
    "ts": (pa.timestamp("us"), moment),
    "tz": (pa.timestamp("us", "UTC"), lambda rng: moment(rng).replace(tzinfo=UTC)),
    "meta": (pa.string(), document),
    "ints": (pa.list_(pa.int64()), lambda rng: some(rng, small)),
    "words": (pa.list_(pa.string()), lambda rng: some(rng, word)),
    "boxes": (pa.list_(BOX), lambda rng: some(rng, lambda rng: {"label": word(rng), "size": small(rng)})),
    "box": (BOX, lambda rng: {"label": word(rng), "size": rng.choice([None, small(rng)])}),
    "m": (
        pa.map_(pa.string(), pa.int64()),
        lambda rng: [(key, small(rng)) for key in rng.sample(WORDS[:4], 2)],
    ),
}

# The forms of each type of value. A name in angle brackets is filled with a form of that type.
LEAVES = {
    "int": "i;big;n::BIGINT;box.size;<small>::BIGINT",
    "dec": "price;<small>.25",
    "float": "f;<small>.5e0",
    "text": "s;kind::VARCHAR;box.label;<word>",
    "bool": "flag;i > <small>;s = <word>;f < <small>",
    "date": "d;DATE '1970-03-31'",
    "time": "ts;TIMESTAMP '1970-06-01 12:00:00'",
    "ints": "ints",
    "words": "words",
}
COMMON = "coalesce(<T>, <T>);CASE WHEN <bool> THEN <T> WHEN <bool> THEN <T> END;if(<bool>, <T>, <T>)"
ORDERED = "greatest(<T>, <T>);least(<T>, <T>, <T>);nullif(<T>, <T>);CASE <int> WHEN 1 THEN <T> ELSE <T> END"
FORMS = {
    "int": """
        <int> + <int>;<int> - <small>;<small> - <int>;<int> * <small>;-<int>;abs(<int>);<int> // <nonzero>
        <int> % <nonzero>;<int> // nullif(<int>, 0);CASE WHEN i != 0 THEN <int> % i END;<int> & <int>
        xor(<int>, 5);<int> >> 1;round(<int>, -1);sign(<float>)::BIGINT;length(<text>);strlen(<text>)
        strpos(<text>, <text>);TRY_CAST(<float> AS INTEGER)::BIGINT;<dec>::BIGINT;TRY_CAST(s AS BIGINT)
        <bool>::BIGINT;<date> - <date>;<part>(<time>);<part>(<date>);<part>(tz);extract(year FROM <time>)
        date_diff('<unit>', <time>, <time>);epoch_ms(<time>);len(<ints>);<ints>[<small>];list_max(<ints>)
        list_sum(<ints>)::BIGINT;m[<word>];list_position(<ints>, <small>)::BIGINT;boxes[1].size
        (meta->'user'->>'id')::BIGINT;cardinality(m)::BIGINT;json_array_length(meta, '$.tags')::BIGINT
        list_position(<ints>, <int>)::BIGINT;hour(timezone('Asia/Kolkata', tz))
        {'a': <int>}.a;len(list_filter(boxes, lambda b: b.size > i))
    """,
    "dec": """
        <dec> + <dec>;<dec> - n;price * <small>;price * price;abs(<dec>);round(<dec>, 1);floor(<dec>)
        ceil(<dec>)
    """,
    "float": """
        <float> + <float>;<float> * <int>;<float> - <small>;<float> / <float>;<int> / <nonzero>;price / 4
        -<float>;abs(<float>);floor(<float>);round(<float>);round(<float>, 1);sqrt(<float>);<int>::DOUBLE
        round(<float>, 2);epoch(<time>);<int> ^ 2;list_avg(<ints>)
    """,
    "text": """
        <text> || <text>;concat(<text>, <int>, <text>);concat_ws('-', <text>, <text>);lower(<text>)
        upper(<text>);substr(<text>, <small>);substr(<text>, <small>, <small>);left(<text>, <small>)
        right(<text>, <small>);trim(<text>);ltrim(<text>, 'a ');rtrim(<text>, 'b')
        replace(<text>, <text>, 'X');reverse(<text>);repeat(<text>, 2);lpad(<text>, <small>, 'xy')
        rpad(<text>, 4, '.');split_part(<text>, ',', <small>);regexp_extract(<text>, '([a-c]+)([0-9]?)', 1)
        regexp_replace(<text>, '(a|é)', '<\\1>', 'g');<text>[2:3];<int>::VARCHAR;price::VARCHAR
        <date>::VARCHAR;<time>::VARCHAR;tz::VARCHAR;<bool>::VARCHAR;strftime(<time>, '%Y/%m/%d %H:%M:%S.%g')
        <words>[<small>];array_to_string(<words>, '|');boxes[-1].label;meta->'user'->>'plan'
        dayname(<date>);monthname(<time>);json_type(meta, '$.user.id');json_type(meta, '$.user.plan')
        trim(BOTH 'a' FROM <text>);trim(LEADING FROM <text>);strftime(<time>, '%x|%c')
        meta->>'$.tags[0]';(meta->'tags')::VARCHAR;json_extract_string(meta, '/user/id')
    """,
    "bool": """
        <int> <op> <int>;<int> <op> <small>;<float> <op> <float>;<float> <op> <small>;<dec> <op> <int>
        <dec> <op> <small>.5;<text> <op> <text>;<text> <op> <word>;<date> <op> <time>;<time> <op> <time>
        year(<time>) <op> 1970;<date> <op> DATE '1970-06-01';<bool> AND <bool>;<bool> OR <bool>;NOT <bool>
        <any> IS NULL;<int> IS DISTINCT FROM <int>;<bool> IS NOT TRUE;<int> BETWEEN <int> AND <int>
        <int> IN (<small>, <int>, 3);<int> NOT IN (1, 2, NULL);<text> LIKE '%a_';<text> ILIKE <text>
        isnan(<float>);starts_with(<text>, <text>);contains(<text>, 'b');ends_with(<text>, <text>)
        isfinite(<float>);regexp_matches(<text>, '^A|b$', 'i');regexp_full_match(<text>, 'a.?')
        list_contains(<ints>, <int>);list_has_any(<ints>, <ints>);list_has_all(<words>, ['a'])
        json_exists(meta, '$.user.plan');map_contains(m, <text>);(meta->>'ok')::BOOLEAN
        <int> <op> ANY(coalesce(<ints>, []));<text> ~* 'A'
        (coalesce(i, 0), coalesce(s, '')) IN ((<small>, <word>), (1, 'a'))
    """,
    "date": """
        <date> + <small>;<date> - n;<time>::DATE;make_date(1970 + n, 2, 28);date(<time>);last_day(<time>)
        date_add(<date>, <small>);time_bucket(INTERVAL 9 DAY, <date>)
    """,
    "time": """
        <time> + INTERVAL 90 MINUTE;<time> - INTERVAL '2 days';<time> + INTERVAL 1 MONTH
        <date> + INTERVAL 1 DAY;<time> - INTERVAL (n) YEAR;date_trunc('<unit>', <time>);<date>::TIMESTAMP
        <time>::VARCHAR::TIMESTAMP;strptime(strftime(<time>, '%d.%m.%Y %H'), '%d.%m.%Y %H')
        time_bucket(INTERVAL 7 HOUR, <time>);time_bucket(INTERVAL 5 MONTH, <time>);ts::TIMESTAMP(0)::TIMESTAMP
        tz AT TIME ZONE 'America/New_York';try_strptime(<text>, '%d');(<time> || '-05:00')::TIMESTAMP
    """,
    "ints": """
        [<int>, <int>];<ints>[<small>:<small>];<ints> || <ints>;list_append(<ints>, <int>);list_sort(<ints>)
        list_transform(<ints>, lambda x: x * 2 + i);list_filter(<ints>, lambda x: x > <small>);map_values(m)
        list_transform(boxes, lambda b: b.size + len(list_filter(ints, lambda x: x < b.size)))
        list_sort(<ints>, 'DESC');flatten([<ints>, <ints>]);[<dec>]::BIGINT[];TRY_CAST(words AS BIGINT[])
    """,
    "words": """
        string_split(<text>, ',');map_keys(m);list_concat(<words>, <words>)
        regexp_extract_all(<text>, '[0-9]+');regexp_extract_all(<text>, '(a)|b', 1);string_split(<text>, '')
        <ints>::VARCHAR[]
    """,
}
ATOMS = {
    "small": lambda rng: str(small(rng)),
    "nonzero": lambda rng: rng.choice(["2", "3", "-4"]),
    "word": lambda rng: "'" + word(rng).replace("'", "''") + "'",
    "op": lambda rng: rng.choice(["=", "!=", "<", "<=", ">", ">="]),
    "part": lambda rng: rng.choice(
        [
            "year",
            "quarter",
            "month",
            "week",
            "day",
            "hour",
            "second",
            "millisecond",
            "dayofweek",
            "isodow",
            "dayofyear",
        ]
    ),
    "unit": lambda rng: rng.choice(["year", "quarter", "month", "week", "day", "hour", "minute"]),
}


def expression(rng, kind, depth):
    if kind in ATOMS:
        return ATOMS[kind](rng)
    kind = rng.choice(list(FORMS)) if kind == "any" else kind
    forms = LEAVES[kind]
    if depth > 0 and rng.random() < 0.85:
        shared = COMMON if kind in ("ints", "words", "bool") else f"{COMMON};{ORDERED}"
        forms = FORMS[kind] if rng.random() < 0.85 else shared.replace("<T>", f"<{kind}>")
    text = rng.choice(forms.strip().replace("\n", ";").split(";")).strip()
    for name in [*ATOMS, *FORMS, "any"]:
        first, *others = text.split(f"<{name}>")
        text = first + "".join(expression(rng, name, depth - 1) + rest for rest in others)
    return f"({text})"


def comparable(value):
    if isinstance(value, float):
        return "NaN" if math.isnan(value) else value
    return value


def load(rng, path):
    def column(kind, make):
        return pa.array([make(rng) if rng.random() > 0.1 else None for _ in range(ROWS)], kind)

    rows = pa.table({"id": range(ROWS), **{name: column(*how) for name, how in COLUMNS.items()}})
    oracle = duckdb.connect(config={"threads": 1})
    oracle.execute("SET TimeZone = 'UTC'")
    oracle.from_arrow(rows).create("copied")
    return pilum.write(rows, path), oracle


def test_random_columns_are_what_duckdb_computes(tmp_path, seed=0):
    rng = random.Random(seed)
    table, oracle = load(rng, tmp_path)
    for _ in range(500):
        text = expression(rng, "any", rng.randint(1, 3))
        expected = oracle.sql(f"SELECT {text} FROM copied WHERE id < 150 ORDER BY id").to_arrow_table()[0]
        computed = table.to_arrow({"value": sql(text)}, limit=150)[0]
        assert list(map(comparable, computed.to_pylist())) == list(map(comparable, expected.to_pylist())), (
            text
        )


@pytest.mark.parametrize("indexed", [False, True])
def test_random_filters_select_what_duckdb_does(tmp_path, indexed, seed=0):
    rng = random.Random(f"{indexed}{seed}")
    table, oracle = load(rng, tmp_path)
    table.delete("id % 7 = 0")
    oracle.execute("DELETE FROM copied WHERE id % 7 = 0")
    for name in ["i", "big", "n", "price", "f", "s", "d", "ts", "tz"] if indexed else []:
        table.create_index(name, "btree")
    for round in range(300):
        text = expression(rng, "bool", rng.randint(1, 3))
        if indexed and round % 6 == 0:
            subject = expression(rng, "int", 2) + " + i"
            table.create_index(sql(subject), rng.choice(["btree", "bitmap"]))
            test = f"{subject} {ATOMS['op'](rng)} {small(rng)}"
            assert "index: " in table.explain(filter=test), test
            text = f"{test} {rng.choice(['AND', 'OR'])} {text}"
        expected = oracle.sql(f"SELECT id FROM copied WHERE {text} ORDER BY id").to_arrow_table()[0]
        assert table.to_arrow(["id"], text)[0].to_pylist() == expected.to_pylist(), text
        # What is displayed reads back as the same.
        assert str(pilum.Filter(str(pilum.Filter(text)))) == str(pilum.Filter(text))


EDGES = """
    trim('\u00a0\tz\u3000');round(2.675e0, 2);round(-1.45e0, 1);round(0.125e0, 2);round(8.345e0, 2)
    strptime('05/01/69', '%d/%m/%y');strptime('05/01/68', '%d/%m/%y');strptime('10:00:00.5', '%H:%M:%S.%f')
    strptime('2024-01-01 10:00 +0200', '%Y-%m-%d %H:%M %z');strptime('2024 -03', '%Y %z')
    epoch_ms(TIMESTAMP '1969-12-31 23:59:59.999999');epoch_ms(TIMESTAMP '1969-12-31 23:59:59.9995')
    (TIMESTAMP '2024-01-31 10:11:12.345678' + INTERVAL 1 DAY)::TIMESTAMP(3)
    timezone('America/New_York', TIMESTAMP '2024-03-10 02:30:00')
    TIMESTAMPTZ '2100-07-01 04:30:00Z' AT TIME ZONE 'America/New_York';json_type('-1');json_type('1.5')
"""
MOMENTS = """
    2024-1-5;2024/01/05;2024-01-05 1:2:3;2024-01-05T23:11:12.5Z;2024-01-05 23:11:12-05:00;2024-01-05 23:11
    2024-01-05 23:11:12.1234567+0530;2024-02-30;2024-01/05;20240105;1230;10:11;10:11:12.25;25:00:00;é;
"""


def test_edge_cases_are_what_duckdb_computes(tmp_path):
    table, oracle = load(random.Random(0), tmp_path)
    casts = [
        f"TRY_CAST(trim('{text}') AS {kind})"
        for text in MOMENTS.strip().replace("\n", ";").split(";")
        for kind in ["DATE", "TIME", "TIMESTAMP", "TIMESTAMPTZ"]
    ]
    texts = [*EDGES.strip().replace("\n", ";").split(";"), *casts]
    computed = {text: table.to_arrow({"value": sql(text)}, limit=1)[0].to_pylist() for text in texts}
    assert computed == {text: oracle.sql(f"SELECT {text}").to_arrow_table()[0].to_pylist() for text in texts}
