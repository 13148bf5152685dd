"""The names that casts give to pyarrow's types."""

from pilum._errors import InvalidInput

_NAMES = {"int8": "TINYINT", "large_string": "VARCHAR", "date32[day]": "DATE", "time64[us]": "TIME"}
_PLACES = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def sql_name(kind: object) -> str:
    """`kind`, a pyarrow type or a name in SQL already, as such a name."""
    if isinstance(kind, str):
        # To pyarrow, and so to `cast_column`, this is 8 bits. To SQL it is 8 bytes.
        return "TINYINT" if kind == "int8" else kind
    import pyarrow as pa

    if not isinstance(kind, pa.DataType):
        raise InvalidInput(f"expected a pyarrow type or the name of a type in SQL, not {kind!r}")
    if pa.types.is_decimal(kind):
        return f"DECIMAL({kind.precision}, {kind.scale})"
    if pa.types.is_timestamp(kind):
        places = _PLACES[kind.unit]
        return f"TIMESTAMPTZ({places}, '{kind.tz}')" if kind.tz else f"TIMESTAMP({places})"
    if pa.types.is_list(kind):
        return f"{sql_name(kind.value_type)}[]"
    if isinstance(kind, pa.BaseExtensionType):
        return str(kind.extension_name).removeprefix("arrow.")
    return _NAMES.get(str(kind), str(kind))
