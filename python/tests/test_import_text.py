"""CSV and JSON Lines files as people save them give the clean file's rows, or a message with the cause."""

from datetime import UTC, date, datetime
from pathlib import Path

import pyarrow as pa
import pytest

import pilum

CLEAN = 'id,name,price,day\n1,"a, b",1234.5,2024-01-31\n2,é,-0.25,2024-02-01\n'
ROWS = {
    "id": [1, 2],
    "name": ["a, b", "é"],
    "price": [1234.5, -0.25],
    "day": [date(2024, 1, 31), date(2024, 2, 1)],
}


@pytest.fixture
def load(command):
    def run(text, *options, name="rows.csv", code=0):
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        message = command("import", name, "t", *options, code=code)
        assert pilum.exists("t") or code
        return message if code else pilum.open("t").to_arrow().to_pydict()

    return run


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n   \n") + ",,,\n",
        CLEAN.replace("\n", ",\n"),
        "Sales report\n\n" + CLEAN,
        "Sales report,,,\nMade by,Finance,,\n,,,\n" + CLEAN,
        'id , name, price, day\n1, "a, b", 1234.5, 2024/01/31\n2,  é , -25e-2, 2024/02/01',
        "id;name;price;day\n1;a, b;1.234,5;31.01.2024\n2;é;-0,25;01.02.2024\n",
        "sep=|\nid|name|price|day\n1|a, b|1,234.5|1/31/2024\n2|é|(0.25)|2/1/2024\n",
        "id\tname\tprice\tday\n1\ta, b\t1\u00a0234.5\t31 Jan 2024\n2\té\t−0.25\tFebruary 1, 2024\n",
    ],
)
def test_spellings_of_one_table_give_the_same_rows(load, text):
    assert load(text) == ROWS


@pytest.mark.parametrize(
    ("text", "cause", "option", "values"),
    [
        ("a,b\n01/02/2024,x\n", "--date-order", ["--date-order", "day-first"], [date(2024, 2, 1)]),
        ("a;b\n1.234;x\n", "--decimal", ["--decimal", "comma"], [1234.0]),
        ('a,b\n"1,234",x\n', "--decimal", ["--decimal", "point"], [1234.0]),
        (
            "a,b\n1,x\n2,y\nTotal,z\n",
            'data row 3: "Total" is not a number',
            ["--type", "a=text"],
            ["1", "2", "Total"],
        ),
        ("a,2024\n1,2\n", "--skip 0", ["--skip", "0"], [1]),
    ],
)
def test_a_doubt_is_named_with_the_option_that_settles_it(load, text, cause, option, values):
    assert cause in load(text, code=2)
    assert not pilum.exists("t")
    assert load(text, *option)["a"] == values


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("rows.csv", "", "empty"),
        ("rows.csv", CLEAN + "3,c\n", "number of fields"),
        ("rows.csv", CLEAN + '3,c,1,"2024', "never closed"),
        ("rows.csv", "a,a\n1,2\n", "twice"),
        ("rows.csv", CLEAN.encode("utf-16"), "UTF-8"),
        ("rows.jsonl", "", "empty"),
        ("rows.jsonl", '[{"a": 1}]', "one object a line"),
        ("rows.jsonl", '{"a": 1}\n{"a": 2,}', "line 2"),
        ("rows.jsonl", '{"a": 1}\n{"a": "x"}', "'a'"),
        ("rows.jsonl", '{"a": 18446744073709551615}', "--type"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(load, name, text, cause):
    message = load(text, name=name, code=2)
    assert name in message
    assert cause in message
    assert not pilum.exists("t")


def test_values_that_a_number_would_change_stay_text(load):
    rows = load("zip,long,phone,country,n\n01234,12345678901234567890,+4912,NA,N/A\n98765,1,+331,FR,7\n")
    assert rows == {
        "zip": ["01234", "98765"],
        "long": ["12345678901234567890", "1"],
        "phone": ["+4912", "+331"],
        "country": ["NA", "FR"],
        "n": [None, 7],
    }


def test_a_header_with_an_unnamed_column_is_still_the_header(load):
    assert load("a,,c\nx,y,z\nu,v,w\n") == {"a": ["x", "u"], "column_2": ["y", "v"], "c": ["z", "w"]}


def test_times_keep_their_instant_and_types_come_from_the_whole_file(load):
    lines = ["2024-01-31T08:30:00+02:00,2024-01-31 8:30 PM,1"] * 70_000 + ["2024-01-31 08:30Z,2024-02-01,0.5"]
    rows = load("\n".join(["zoned,local,n", *lines]))
    assert [rows["zoned"][0], rows["zoned"][-1]] == [
        datetime(2024, 1, 31, hour, 30, tzinfo=UTC) for hour in (6, 8)
    ]
    assert [rows["local"][0], rows["local"][-1]] == [datetime(2024, 1, 31, 20, 30), datetime(2024, 2, 1)]
    assert [rows["n"][0], rows["n"][-1]] == [1.0, 0.5]


def test_an_append_takes_the_tables_names_and_types(load, tmp_path):
    schema = pa.schema({"code": pa.string(), "price": pa.decimal128(20, 2), "day": pa.date32()})
    pilum.write(schema, tmp_path / "t")
    rows = load("DAY,Code,Price\n31/01/2024,12,123456789012345678.91\n", "--mode", "append")
    assert (rows["code"], str(rows["price"][0]), rows["day"]) == (
        ["12"],
        "123456789012345678.91",
        [date(2024, 1, 31)],
    )


@pytest.mark.parametrize("kind", [pa.date32(), pa.date64(), pa.timestamp("ms")])
@pytest.mark.parametrize(
    ("name", "text"),
    [("rows.csv", "day\n45322\n"), ("rows.csv", "day\n1706659200\n"), ("rows.jsonl", '{"day": 45322}')],
)
def test_numbers_are_not_appended_as_dates(load, tmp_path, kind, name, text):
    table = pilum.write(pa.schema({"day": kind}), tmp_path / "t")
    assert "day" in load(text, "--mode", "append", name=name, code=2)
    table.refresh()
    assert len(table) == 0


def test_a_spreadsheets_day_counts_are_pointed_out(load, command):
    assert "format the cells as dates" in load("day,n\n45322,x\n", "--type", "day=Date32", code=2)
    assert "a spreadsheet's dates" in command("import", "rows.csv", "numbers")
    assert load("at,n\n1706659200,x\n", "--type", "at=Timestamp(s)")["at"] == [datetime(2024, 1, 31)]


def test_json_lines_keep_their_order_nesting_and_strings(load):
    text = '\ufeff{"z": "12", "day": "31/01/2024", "v": [1, 2.5]}\r\n\n{"z": "", "s": {"x": 1}}'
    rows = load(text, name="rows.jsonl")
    assert list(rows.items()) == [
        ("z", ["12", ""]),
        ("day", [date(2024, 1, 31), None]),
        ("v", [[1.0, 2.5], None]),
        ("s", [None, {"x": 1}]),
    ]
