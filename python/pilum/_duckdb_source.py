"""Pushes columns and filters down from DuckDB without the extension, through a private module of its own."""

from collections.abc import Sequence

import pyarrow as pa
from duckdb._sources import ArrowScanSource
from duckdb._sources.nodes import Binary, Col, In, Lit, Node, Postfix, Unary, exact_value

from pilum._errors import Error
from pilum._pilum import Filter, check_filter, col
from pilum._pushdown import COMPARISONS, NotPushed, all_of, value_type
from pilum._view import View


class PushingSource(ArrowScanSource):
    """DuckDB offers each conjunct to `accepts`, and never checks an accepted one again."""

    obj: View
    schema_is_stable = True

    def __arrow_c_schema__(self) -> object:
        return self.obj.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.obj.__arrow_c_stream__(requested_schema)

    def rows(self) -> int:
        return len(self.obj)

    def accepts(self, predicate: Node) -> bool:
        try:
            check_filter(self.obj._handle, _translate(predicate, self.obj.schema))
        except (NotPushed, Error, RecursionError):
            return False
        return True

    def stream(self, columns: Sequence[int] | None, filters: Sequence[Node]) -> tuple[object, bool]:
        schema = self.obj.schema
        names = None if columns is None else [schema.field(at).name for at in columns]
        passing = all_of(_translate(predicate, schema) for predicate in filters)
        return self.obj._plan("scan", names, passing).stream(), names is not None


def _translate(node: Node, schema: pa.Schema) -> Filter:
    """DuckDB orders NaN, zeros and nulls as pilum does, so only the reading of types can differ."""
    match node:
        case Binary("AND", left, right):
            return _translate(left, schema) & _translate(right, schema)
        case Binary("OR", left, right):
            return _translate(left, schema) | _translate(right, schema)
        case Unary("NOT", operand):
            return ~_translate(operand, schema)
        case Postfix("IS NULL" | "IS NOT NULL" as test, Col(path)):
            value_type(schema, path)
            return col(*path).is_null() if test == "IS NULL" else ~col(*path).is_null()
        case Binary(sign, Col(path), constant) if sign in COMPARISONS:
            compared: Filter = COMPARISONS[sign](
                col(*path), _literal(constant, value_type(schema, path, sign))
            )
            return compared
        case In(Col(path), constants):
            kind = value_type(schema, path)
            return col(*path).isin([_literal(constant, kind) for constant in constants])
    raise NotPushed


def _literal(constant: Node, kind: pa.DataType) -> object:
    # DuckDB rounds these as it reads them, and compares what it has rounded.
    is_rounded = pa.types.is_date64(kind) or getattr(kind, "unit", None) == "ns"
    if is_rounded or not isinstance(constant, Lit) or not exact_value(constant):
        raise NotPushed
    if constant.type == "TIMESTAMP WITH TIME ZONE":
        return pa.scalar(constant.value, pa.timestamp("us", "UTC"))
    return constant.value
