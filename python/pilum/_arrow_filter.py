"""Reads a pyarrow expression as a filter, with pyarrow's meanings for nulls in sets and for NaN."""

import math

import pyarrow as pa
import pyarrow.compute as pc

from pilum._errors import InvalidInput
from pilum._expression import SIGNS, Call, Node, parse
from pilum._pilum import Column, Filter, col
from pilum._pushdown import COMPARISONS, MIRRORED

_TEXT_TESTS = {"starts_with": "starts_with", "ends_with": "ends_with", "match_substring": "contains"}


def to_filter(expression: pc.Expression) -> Filter:
    """Refuses the functions that filters lack."""
    try:
        tree = parse(expression)
    except pa.ArrowException as error:
        raise InvalidInput(f"cannot read the pyarrow expression {expression}: {error}") from error
    return _filter(tree)


def _column(node: Node) -> Column:
    match node:
        case str(name):
            return col(name)
        case Call("nested_field_ref", names):
            return col(*map(str, names))
    raise _refusal(node)


def _filter(node: Node) -> Filter:
    match node:
        case Call("and_kleene", [left, right]):
            return _filter(left) & _filter(right)
        case Call("or_kleene", [left, right]):
            return _filter(left) | _filter(right)
        case Call("invert", [operand]):
            return ~_filter(operand)
        case Call(function, [pa.Scalar() as constant, operand]) if function in SIGNS:
            return _compare(_column(operand), MIRRORED[SIGNS[function]], constant)
        case Call(function, [operand, pa.Scalar() as constant]) if function in SIGNS:
            return _compare(_column(operand), SIGNS[function], constant)
        case Call(function, [left, right]) if function in SIGNS:
            return _compare_columns(_column(left), SIGNS[function], _column(right))
        case Call("is_in", [operand], members):
            return _is_in(_column(operand), members, node.options)
        case Call("is_valid", [operand]):
            return _column(operand).is_not_null()
        case Call("is_null", [operand]) if node.options is not None and node.options["nan_is_null"].as_py():
            return _column(operand).is_null() | (_column(operand) == math.nan)
        case Call("is_null", [operand]):
            return _column(operand).is_null()
        case Call("is_nan", [operand]):
            return _column(operand) == math.nan
        case Call(function, [operand]) if function in _TEXT_TESTS and not node.options["ignore_case"].as_py():
            pattern = node.options["pattern"].cast(pa.string()).as_py()
            test: Filter = getattr(_column(operand), _TEXT_TESTS[function])(pattern)
            return test
        case pa.BooleanScalar():
            return Filter({True: "TRUE", False: "FALSE", None: "NULL"}[node.as_py()])
    return _column(node).isin([True])


def _compare(column: Column, sign: str, constant: pa.Scalar) -> Filter:
    """pilum puts NaN above every number. In pyarrow, only `!=` holds for it."""
    compared: Filter = COMPARISONS[sign](column, constant)
    kind = constant.type
    if not constant.is_valid or not (
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    ):
        return compared
    if math.isnan(constant.as_py()):
        always = compared | ~compared
        return always if sign == "!=" else ~always
    return compared & (column != math.nan) if sign in (">", ">=") else compared


def _compare_columns(left: Column, sign: str, right: Column) -> Filter:
    compared: Filter = COMPARISONS[sign](left, right)
    # Both are unknown beside a null, as the result must be.
    always, never = compared | ~compared, compared & ~compared
    has_nan = left.isin([math.nan]) | right.isin([math.nan])
    return compared | (has_nan & always) if sign == "!=" else (compared & ~has_nan) | never


def _is_in(column: Column, members: pa.Array, options: pa.StructScalar) -> Filter:
    """In pyarrow a null is in a set or is not, and never unknown."""
    is_in = column.isin(members.drop_null()) & column.is_not_null()
    matches_nulls = members.null_count and not options["null_matching_behavior"].as_py()
    return is_in | column.is_null() if matches_nulls else is_in


def _refusal(node: Node) -> InvalidInput:
    found = f"pyarrow's {node.name}" if isinstance(node, Call) else f"the constant {node}"
    return InvalidInput(
        f"a filter cannot use {found} there: it takes comparisons of columns and values, isin, is_null, "
        "is_valid, is_nan, starts_with, ends_with and match_substring, joined by &, | and ~"
    )
