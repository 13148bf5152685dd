//! Functions of lists, maps and structs. Items count from 1, and from -1 at the end.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ListArray, StructArray, UInt32Array};
use arrow_buffer::{NullBuffer, NullBufferBuilder, OffsetBuffer};
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};

use super::arguments::{
    Arguments, OVERFLOW, Why, check_size, interleave, is_null, natives, take, texts_from,
};
use super::binder::{BoundNode, ForEach, Op};
use super::call::ArgumentKind::{Any, Boolean, Integer, List, Map, Text};
use super::call::{Call, Refine};
use super::types::{self, MAX_DIGITS, list_of, plain_field};
use super::{bare_field, strings};
use crate::base::{ColumnPath, Error, Extension, Result};
use crate::filter::term::item_field;
use crate::filter::{Expr, Junction, Keys, Lists, Order, descend, plain};

/// An argument that is any kind of list.
struct Argument {
    items: ArrayRef,
    bounds: Vec<Range<usize>>,
    nulls: Option<NullBuffer>,
}

impl Argument {
    fn of(given: &Arguments, at: usize) -> Result<Self> {
        let Lists { items, bounds } = match given.arrays[at].as_map_opt() {
            Some(maps) => Lists::of(&ListArray::from(maps.clone()))?,
            None => Lists::of(&given.arrays[at])?,
        };
        Ok(Self { items: plain(&items)?, bounds, nulls: given.nulls_of(at) })
    }

    /// None for a null.
    fn items_of(&self, row: usize) -> Range<usize> {
        if is_null(&self.nulls, row) { 0..0 } else { self.bounds[row.min(self.bounds.len() - 1)].clone() }
    }
}

/// The field of the items of a list that is computed.
pub(super) fn item_of(list: &BoundNode) -> Result<FieldRef> {
    Ok(Arc::new(item_field(list.data_type())?.clone()))
}

/// Adds the items of a row, each as its source and its place there.
type Pick<'a> = dyn FnMut(usize, &mut Vec<(usize, usize)>) + 'a;

/// Lists of the type `to`, of the items that `pick` names.
fn gather(
    given: &Arguments,
    to: &DataType,
    (sources, nulls): (&[ArrayRef], Option<NullBuffer>),
    pick: &mut Pick,
) -> Result<ArrayRef> {
    let mut picks = Vec::new();
    let mut ends = vec![0];
    for row in 0..given.len {
        if !is_null(&nulls, row) {
            pick(row, &mut picks);
            check_size(size_of_val(&picks[..]))?;
        }
        ends.push(picks.len() as i32);
    }
    let item = Arc::new(item_field(to)?.clone());
    let items = if picks.is_empty() {
        arrow_array::new_empty_array(item.data_type())
    } else {
        interleave(sources, &picks)?
    };
    Ok(Arc::new(ListArray::try_new(item, OffsetBuffer::new(ends.into()), items, nulls)?))
}

pub(super) fn of_texts() -> DataType {
    DataType::new_list(DataType::Utf8, true)
}

/// Writes a row's texts through the function that it is given, and says whether the row has a list.
type WriteTexts<'a> = dyn FnMut(usize, &mut dyn FnMut(Option<&str>)) -> Result<bool, Why> + 'a;

pub(super) fn write_texts(given: &Arguments, write: &mut WriteTexts) -> Result<ArrayRef> {
    let mut bytes = Vec::new();
    let mut ends = vec![0];
    let mut present = NullBufferBuilder::new(0);
    let mut lengths = vec![0; given.len];
    let nulls = given.for_each(given.nulls(), &mut |row| {
        write(row, &mut |text| {
            if check_size(bytes.len() + size_of_val(&ends[..])).is_ok() {
                bytes.extend_from_slice(text.unwrap_or_default().as_bytes());
                present.append(text.is_some());
                ends.push(bytes.len() as i32);
                lengths[row] += 1;
            }
        })
    });
    check_size(bytes.len() + size_of_val(&ends[..]))?;
    let item = Arc::new(Field::new_list_field(DataType::Utf8, true));
    Ok(Arc::new(ListArray::try_new(
        item,
        OffsetBuffer::from_lengths(lengths),
        texts_from(ends, bytes, present.finish())?,
        nulls,
    )?))
}

/// The places among `len` of those from `first` to `last`.
pub(super) fn places(len: usize, first: i64, last: i64) -> Range<usize> {
    let len = len as i64;
    let start = (if first < 0 { len + first } else { first - 1 }).clamp(0, len);
    let end = (if last < 0 { len + last + 1 } else { last }).clamp(start, len);
    start as usize..end as usize
}

/// `[a, b]`.
pub(super) fn value(call: Call) -> Result<BoundNode> {
    let (call, item) = call.unified()?;
    let to = list_of(&item);
    if call.operands.is_empty() {
        return Ok(BoundNode::constant(
            call.source,
            gather(&Arguments::new(&[], 1), &to, (&[], None), &mut |_, _| ())?,
        ));
    }
    call.returns(to.clone(), 10.0, move |given| {
        gather(given, &to, (given.arrays, None), &mut |row, picks| {
            picks.extend((0..given.arrays.len()).map(|at| (at, given.place(at, row))));
        })
    })
}

pub(super) fn length(call: Call) -> Result<BoundNode> {
    let kind = if matches!(call.data_type(0), DataType::Map(..)) { Map } else { List };
    call.takes(&[kind])?.returns(DataType::Int64, 3.0, |given| {
        let lists = Argument::of(given, 0)?;
        given.integers(&mut |row| Ok(Some(lists.items_of(row).len() as i64)))
    })
}

/// The entries of a map or, as in Lance, the items of a list at its deepest level.
pub(super) fn cardinality(call: Call) -> Result<BoundNode> {
    let mut call = call.takes(&[Any])?;
    let source = call.source;
    while item_field(call.data_type(0)).is_ok_and(|item| item_field(item.data_type()).is_ok()) {
        call = call.map(0, |list| flatten(Call { source, name: "flatten", operands: vec![list] }))?;
    }
    length(call)
}

pub(super) fn is_empty(call: Call) -> Result<BoundNode> {
    call.takes(&[List])?.returns(DataType::Boolean, 3.0, |given| {
        let lists = Argument::of(given, 0)?;
        given.booleans(&mut |row| Ok(Some(lists.items_of(row).is_empty())))
    })
}

/// Joins the lists in a list, and passes over those that are null.
pub(super) fn flatten(call: Call) -> Result<BoundNode> {
    let call = call.takes(&[List])?;
    let item = item_field(item_field(call.data_type(0))?.data_type());
    let to = list_of(
        item.map_err(|_| Error::invalid(format!("expected a list of lists, not {}", call.data_type(0))))?,
    );
    call.returns(to.clone(), 20.0, move |given| {
        let outer = Argument::of(given, 0)?;
        let inner = Argument::of(&Arguments::new(std::slice::from_ref(&outer.items), outer.items.len()), 0)?;
        gather(given, &to, (std::slice::from_ref(&inner.items), given.nulls()), &mut |row, picks| {
            picks.extend(outer.items_of(row).flat_map(|list| inner.items_of(list)).map(|item| (0, item)));
        })
    })
}

/// `value[at]`, of a list, a map, a struct, text or JSON.
pub(super) fn extract(call: Call) -> Result<BoundNode> {
    let call = call.takes(&[Any, Any])?;
    match call.data_type(0) {
        _ if Extension::of(&call.operands[0].field) == Some(Extension::Json) => {
            return super::json::get(Call { name: "json_get", ..call });
        }
        text if text.is_string() => return strings::slice(call),
        DataType::Struct(_) => return field(call),
        DataType::Map(..) => return look_up(call),
        _ => {}
    }
    let call = call.takes(&[List, Integer])?;
    let item = plain_field(item_field(call.data_type(0))?);
    call.returns(item.data_type().clone(), 5.0, |given| {
        let lists = Argument::of(given, 0)?;
        let numbers = given.numbers::<i64>(1);
        let nulls = given.nulls();
        let item = |row: usize| {
            let items = lists.items_of(row);
            let at =
                places(items.len(), numbers[row], numbers[row]).next().filter(|_| !is_null(&nulls, row))?;
            Some((items.start + at) as u32)
        };
        take(&lists.items, &(0..given.len).map(item).collect())
    })
    .described_by(item)
}

/// `value[first:last]`, of a list or text.
pub(super) fn slice(call: Call) -> Result<BoundNode> {
    if call.data_type(0).is_string() {
        return strings::slice(call);
    }
    let call = call.takes(&[List, Integer, Integer])?;
    let to = list_of(item_field(call.data_type(0))?);
    call.returns(to.clone(), 15.0, move |given| {
        let lists = Argument::of(given, 0)?;
        let firsts = given.numbers::<i64>(1);
        let lasts = given.numbers::<i64>(2);
        gather(given, &to, (std::slice::from_ref(&lists.items), given.nulls()), &mut |row, picks| {
            let items = lists.items_of(row);
            picks.extend(places(items.len(), firsts[row], lasts[row]).map(|at| (0, items.start + at)));
        })
    })
}

/// Gives the operands, which are lists, items of one type.
fn with_common_items(mut call: Call) -> Result<(Call, DataType)> {
    call = call.takes_many(List, 1)?;
    let common = types::common(&call.operands.iter().collect::<Vec<_>>())?;
    let to = list_of(item_field(common.data_type())?);
    call.operands = call.operands.into_iter().map(|list| list.cast_to(to.clone())).collect::<Result<_>>()?;
    Ok((call, to))
}

/// `||`, which is null beside a null, and `list_concat`, which passes over those.
pub(super) fn concat(call: Call) -> Result<BoundNode> {
    let is_strict = call.name == "||";
    let (call, to) = with_common_items(call)?;
    call.returns(to.clone(), 20.0, move |given| {
        let lists = (0..given.arrays.len()).map(|at| Argument::of(given, at)).collect::<Result<Vec<_>>>()?;
        let sources: Vec<_> = lists.iter().map(|lists| lists.items.clone()).collect();
        gather(given, &to, (&sources, given.nulls().filter(|_| is_strict)), &mut |row, picks| {
            for (source, lists) in lists.iter().enumerate() {
                picks.extend(lists.items_of(row).map(|item| (source, item)));
            }
        })
    })
}

/// Makes a list of one item of the second operand.
fn with_second_as_list(call: Call) -> Result<Call> {
    let source = call.source;
    call.takes(&[Any, Any])?.map(1, |item| value(Call { source, name: "list_value", operands: vec![item] }))
}

pub(super) fn append(call: Call) -> Result<BoundNode> {
    concat(with_second_as_list(call)?)
}

/// The place in `ours` of the first of `items` that equals the value at `wanted` in `theirs`.
fn find(ours: &Keys, mut items: Range<usize>, theirs: &Keys, wanted: usize) -> Option<usize> {
    items.find(|&item| !ours.is_null(item) && ours.compare(item, theirs, wanted).is_eq())
}

/// `list_contains`, `list_position`, `list_has_any` and `list_has_all`, where what is looked for is computed.
pub(super) fn search(call: Call) -> Result<BoundNode> {
    let name = call.name;
    let is_one = !name.starts_with("list_has");
    let call = if is_one { with_second_as_list(call)? } else { call.takes(&[List, List])? };
    let (call, to) = with_common_items(call)?;
    Order::of(item_field(&to)?.data_type())?;
    call.returns(
        if name == "list_position" { DataType::Int64 } else { DataType::Boolean },
        30.0,
        move |given| {
            let lists = Argument::of(given, 0)?;
            let wanted = Argument::of(given, 1)?;
            let ours = Keys::of(&lists.items)?;
            let theirs = Keys::of(&wanted.items)?;
            let found = |row: usize| {
                let present = wanted.items_of(row).filter(|&item| !theirs.is_null(item));
                let items = lists.items_of(row);
                let ours = &ours;
                let theirs = &theirs;
                present.map(move |item| Some(find(ours, items.clone(), theirs, item)? - items.start))
            };
            match name {
                "list_position" => given.integers(&mut |row| {
                    // A null finds the first null.
                    let at = found(row)
                        .next()
                        .unwrap_or_else(|| lists.items_of(row).position(|item| ours.is_null(item)));
                    Ok(at.map(|at| at as i64 + 1))
                }),
                "list_contains" => given.booleans(&mut |row| {
                    Ok(found(row)
                        .next()
                        .map(|at| at.is_some())
                        .or(lists.items_of(row).is_empty().then_some(false)))
                }),
                "list_has_any" => given.booleans(&mut |row| Ok(Some(found(row).any(|at| at.is_some())))),
                _ => given.booleans(&mut |row| Ok(Some(found(row).all(|at| at.is_some())))),
            }
        },
    )
}

/// `list_sort`, with nulls last, and `list_distinct`, which keeps the first of each value and no null.
pub(super) fn arrange(call: Call) -> Result<BoundNode> {
    let is_distinct = call.name == "list_distinct";
    let call =
        if is_distinct { call.takes(&[List])? } else { call.takes_or(&[List, Text], &["ASC".into()])? };
    let direction =
        if is_distinct { "ASC".into() } else { call.constant_text(1, "the order")?.to_ascii_uppercase() };
    if direction != "ASC" && direction != "DESC" {
        return Err(Error::invalid("the order must be 'ASC' or 'DESC'"));
    }
    let is_descending = direction == "DESC";
    let to = list_of(item_field(call.data_type(0))?);
    Order::of(item_field(&to)?.data_type())?;
    call.returns(to.clone(), 60.0, move |given| {
        let lists = Argument::of(given, 0)?;
        let keys = Keys::of(&lists.items)?;
        let compare = |&a: &usize, &b: &usize| match (keys.is_null(a), keys.is_null(b)) {
            (false, false) if is_descending => keys.compare(b, &keys, a),
            (false, false) => keys.compare(a, &keys, b),
            (ours, theirs) => ours.cmp(&theirs),
        };
        gather(given, &to, (std::slice::from_ref(&lists.items), given.nulls()), &mut |row, picks| {
            let mut items: Vec<_> =
                lists.items_of(row).filter(|&item| !(is_distinct && keys.is_null(item))).collect();
            items.sort_by(compare);
            if is_distinct {
                items.dedup_by(|a, b| compare(a, b).is_eq());
                items.sort();
            }
            picks.extend(items.into_iter().map(|item| (0, item)));
        })
    })
}

/// `list_min` and `list_max`.
pub(super) fn extreme(call: Call) -> Result<BoundNode> {
    let wanted = if call.name == "list_max" { Ordering::Greater } else { Ordering::Less };
    let call = call.takes(&[List])?;
    let item = plain_field(item_field(call.data_type(0))?);
    Order::of(item.data_type())?;
    call.returns(item.data_type().clone(), 20.0, move |given| {
        let lists = Argument::of(given, 0)?;
        let keys = Keys::of(&lists.items)?;
        let better =
            |best: usize, next: usize| if keys.compare(next, &keys, best) == wanted { next } else { best };
        let best =
            |row: usize| Some(lists.items_of(row).filter(|&item| !keys.is_null(item)).reduce(better)? as u32);
        take(&lists.items, &(0..given.len).map(best).collect())
    })
    .described_by(item)
}

/// `list_sum` and `list_avg`, which are null without an item that is not.
pub(super) fn sum(call: Call) -> Result<BoundNode> {
    let is_mean = call.name == "list_avg";
    let call = call.takes(&[List])?;
    let to = match types::widened(plain_field(item_field(call.data_type(0))?).data_type()) {
        None => return Err(Error::invalid(format!("expected a list of numbers, not {}", call.data_type(0)))),
        Some(number) if is_mean || number.is_floating() => DataType::Float64,
        Some(DataType::Decimal128(_, scale)) => DataType::Decimal128(MAX_DIGITS, scale),
        Some(DataType::UInt64) => DataType::Decimal128(MAX_DIGITS, 0),
        Some(integer) => integer,
    };
    let call = call.map(0, |list| list.cast_to(DataType::new_list(to.clone(), true)))?;
    call.returns(to.clone(), 20.0, move |given| {
        let lists = Argument::of(given, 0)?;
        let present = |row: usize| lists.items_of(row).filter(|&item| lists.items.is_valid(item));
        if to == DataType::Float64 {
            let values = natives::<f64>(&lists.items);
            return given.map(&to, &mut |row| {
                let sum = present(row).map(|item| values[item]).reduce(|sum, value| sum + value);
                Ok(sum.map(|sum| if is_mean { sum / present(row).count() as f64 } else { sum }))
            });
        }
        let keys = Keys::of(&lists.items)?;
        let sum = |row: usize| {
            let sum = present(row).try_fold(0_i128, |sum, item| sum.checked_add(keys.number(item)));
            let sum =
                sum.filter(|sum| sum.unsigned_abs() < 10_u128.pow(MAX_DIGITS.into())).ok_or(OVERFLOW)?;
            Ok(present(row).next().map(|_| sum))
        };
        match to {
            DataType::Int64 => {
                given.integers(&mut |row| sum(row)?.map(i64::try_from).transpose().map_err(|_| OVERFLOW))
            }
            _ => given.map(&to, &mut |row| sum(row)),
        }
    })
}

/// `array_to_string`, which passes over nulls.
pub(super) fn join(call: Call) -> Result<BoundNode> {
    let call = call.takes_or(&[List, Text], &[",".into()])?.map(0, |list| list.cast_to(of_texts()))?;
    call.returns(DataType::Utf8, 30.0, |given| {
        let lists = Argument::of(given, 0)?;
        let separators = given.texts(1);
        let texts = lists.items.as_string::<i32>();
        given.write(&mut |row, out| {
            let start = out.len();
            let mut has_value = lists.items_of(row).is_empty();
            for item in lists.items_of(row).filter(|&item| texts.is_valid(item)) {
                out.push_str(if has_value { separators.get(row) } else { "" });
                out.push_str(texts.value(item));
                has_value = strings::check_length(out.len() - start)?;
            }
            Ok(has_value)
        })
    })
}

/// `list_transform`, `list_filter`, `any_match` and `all_match`.
pub(super) fn for_each(call: Call, what: ForEach) -> Result<BoundNode> {
    let mut call = call.takes(&[List, if what == ForEach::Transform { Any } else { Boolean }])?;
    let to = match what {
        ForEach::Transform => list_of(&call.operands[1].field),
        ForEach::Filter => list_of(item_field(call.data_type(0))?),
        ForEach::Join(Junction::And | Junction::Or) => DataType::Boolean,
    };
    const USUAL_ITEMS: f64 = 4.0;
    call.operands[1].cost *= USUAL_ITEMS;
    Ok(call.with_op(bare_field(to), 20.0, Op::ForEach(what)))
}

/// The keys or the values of a map, whose entries are its two fields.
fn entry_field(map: &BoundNode, at: usize) -> Result<FieldRef> {
    match map.data_type() {
        DataType::Map(entries, _) if let DataType::Struct(fields) = entries.data_type() => {
            Ok(plain_field(&fields[at]))
        }
        _ => Err(map.refusal(Map)),
    }
}

/// `map_keys` and `map_values`.
pub(super) fn map_part(call: Call) -> Result<BoundNode> {
    let at = usize::from(call.name == "map_values");
    let call = call.takes(&[Map])?;
    let to = list_of(&*entry_field(&call.operands[0], at)?);
    call.returns(to.clone(), 15.0, move |given| {
        let maps = Argument::of(given, 0)?;
        gather(
            given,
            &to,
            (&[plain(maps.items.as_struct().column(at))?], given.nulls()),
            &mut |row, picks| {
                picks.extend(maps.items_of(row).map(|entry| (0, entry)));
            },
        )
    })
}

/// `map[key]` and `map_contains`.
pub(super) fn look_up(call: Call) -> Result<BoundNode> {
    let is_test = call.name == "map_contains";
    let call = call.takes(&[Map, Any])?;
    let key = entry_field(&call.operands[0], 0)?;
    Order::of(key.data_type())?;
    let common = types::common_field(&key, &call.operands[1].field);
    let common = common.ok_or_else(|| Error::invalid(format!("the map's keys are {}", key.data_type())))?;
    let field = if is_test { bare_field(DataType::Boolean) } else { entry_field(&call.operands[0], 1)? };
    let call = call.map(1, |wanted| wanted.cast(&common))?;
    call.returns(field.data_type().clone(), 20.0, move |given| {
        let maps = Argument::of(given, 0)?;
        let nulls = given.nulls();
        let ours = Keys::of(&arrow_cast::cast(maps.items.as_struct().column(0), common.data_type())?)?;
        let theirs = Keys::of(&given.arrays[1])?;
        let entry = |row: usize| find(&ours, maps.items_of(row), &theirs, given.place(1, row));
        if is_test {
            return given.booleans(&mut |row| Ok(Some(entry(row).is_some())));
        }
        let entries = (0..given.len).map(|row| Some(entry(row).filter(|_| !is_null(&nulls, row))? as u32));
        take(&plain(maps.items.as_struct().column(1))?, &entries.collect())
    })
    .described_by(field)
}

/// `struct_extract`.
pub(super) fn field(call: Call) -> Result<BoundNode> {
    let mut call = call.takes(&[Any, Text])?;
    let name = call.constant_text(1, "the name of a field")?;
    struct_field(call.source, call.operands.swap_remove(0), &name)
}

pub(super) fn struct_field(source: &Expr, parent: BoundNode, name: &str) -> Result<BoundNode> {
    let parent_name = parent.source.brief();
    let schema = Schema::new(vec![Field::clone(&parent.field).with_name(&parent_name)]);
    let found = ColumnPath::from([&parent_name, name]).resolve(&schema)?;
    let field = plain_field(&found.field);
    let call = Call { source, name: "struct_extract", operands: vec![parent] };
    call.returns(field.data_type().clone(), 0.1, move |given| {
        plain(&descend(&given.arrays[0], found.children.clone())?)
    })
    .described_by(field)
}

/// `{'a': x, 'b': y}`, whose arguments are each name and its value.
pub(super) fn named_struct(call: Call) -> Result<BoundNode> {
    let mut call = call.takes_many(Any, 2)?;
    let mut fields: Vec<Field> = Vec::new();
    for at in (0..call.operands.len()).step_by(2) {
        let name = call.constant_text(at, "the name of a field")?;
        let value = call
            .operands
            .get(at + 1)
            .ok_or_else(|| Error::invalid(format!("the field {name:?} has no value")))?;
        if fields.iter().any(|field| *field.name() == name) {
            return Err(Error::invalid(format!("more than one field is named {name:?}")));
        }
        fields.push(Field::clone(&value.field).with_name(name));
    }
    call.operands = call.operands.into_iter().skip(1).step_by(2).collect();
    let fields = Fields::from(fields);
    call.returns(DataType::Struct(fields.clone()), 1.0, move |given| {
        let column = |array: &ArrayRef| match array.len() == given.len {
            true => Ok(array.clone()),
            false => take(array, &UInt32Array::from_value(0, given.len)),
        };
        let columns = given.arrays.iter().map(column).collect::<Result<_>>()?;
        Ok(Arc::new(StructArray::try_new(fields.clone(), columns, None)?))
    })
}
