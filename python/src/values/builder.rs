//! Sorts the values at one place of a column by their kind, in one pass.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::builder::{
    ArrayBuilder, Float64Builder, Int64Builder, LargeBinaryBuilder, LargeStringBuilder,
};
use arrow_array::{Array, ArrayRef, BooleanArray, LargeListArray, ListArray, StructArray, UInt64Array};
use arrow_buffer::{BooleanBuffer, NullBuffer, NullBufferBuilder, OffsetBuffer};
use arrow_schema::{DataType, Field, Fields};
use pilum::MAX_TYPE_DEPTH;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyMapping, PyString, PyTuple, PyType};

use super::merge::{converted, merge, plain, without_nans};
use super::objects::Objects;
use super::{Typed, bare, within};
use crate::error::{OrRaise, invalid};
use crate::import;

#[derive(Clone, Copy)]
pub(super) struct Rules {
    /// Whether a dict may lack a key that another has.
    pub gaps: bool,
    /// Whether NaN marks a missing value even among floats, as it does in pandas.
    pub nan_is_null: bool,
}

/// Each kind of value has a lane, which is null where the value is of another kind. Few places need two.
pub(super) struct Builder<'a, 'py> {
    /// The field that the values are for.
    like: Option<&'a Field>,
    is_json: bool,
    rules: Rules,
    depth: usize,
    booleans: Vec<Option<bool>>,
    integers: Option<Int64Builder>,
    floats: Option<Float64Builder>,
    texts: Option<LargeStringBuilder>,
    bytes: Option<LargeBinaryBuilder>,
    lists: Option<Box<Lists<'a, 'py>>>,
    structs: Option<Box<Structs<'a, 'py>>>,
    others: Vec<Others<'py>>,
}

/// Appends a value to a lane at `$row`, after nulls for the rows that it skipped.
macro_rules! append {
    ($lane:expr, $row:expr, $value:expr) => {{
        let lane = $lane.get_or_insert_default();
        let skipped = $row - lane.len();
        if skipped > 0 {
            lane.append_nulls(skipped);
        }
        lane.append_value($value);
    }};
}

/// A lane as an array of `$len` values.
macro_rules! finish {
    ($lane:expr, $len:expr) => {
        $lane.map(|mut lane| {
            let skipped = $len - lane.len();
            if skipped > 0 {
                lane.append_nulls(skipped);
            }
            let array: ArrayRef = Arc::new(lane.finish());
            (bare(array.data_type().clone()), array)
        })
    };
}

/// A dict, list, number or boolean as JSON. A string is JSON text already, and a bare NaN marks a missing value.
fn as_json(value: &Bound<'_, PyAny>) -> PyResult<Option<String>> {
    let is_number =
        value.is_instance_of::<PyInt>() || value.cast::<PyFloat>().is_ok_and(|float| !float.value().is_nan());
    if !(is_number || value.is_instance_of::<PyDict>() || value.is_instance_of::<PyList>()) {
        return Ok(None);
    }
    let options = PyDict::new(value.py());
    options.set_item("allow_nan", false)?;
    options.set_item("ensure_ascii", false)?;
    value.py().import("json")?.call_method("dumps", (value,), Some(&options))?.extract().map(Some)
}

impl<'a, 'py> Builder<'a, 'py> {
    pub fn new(like: Option<&'a Field>, rules: Rules, depth: usize) -> PyResult<Self> {
        if depth > 2 * MAX_TYPE_DEPTH {
            return Err(invalid(format!("a value is nested more than {MAX_TYPE_DEPTH} deep")));
        }
        let like = like.filter(|field| !field.data_type().is_null());
        let (booleans, integers, floats, texts, bytes, lists, structs, others) = Default::default();
        let is_json = like.is_some_and(|field| field.extension_type_name() == Some("arrow.json"));
        Ok(Self {
            like,
            is_json,
            rules,
            depth,
            booleans,
            integers,
            floats,
            texts,
            bytes,
            lists,
            structs,
            others,
        })
    }

    /// Takes these `rows` of `values` as all of its own.
    pub fn fill(&mut self, values: &Objects<'py>, rows: Range<usize>) -> PyResult<()> {
        const ROWS_BETWEEN_SIGNALS: usize = 1 << 14;
        let mut row = 0;
        while row < rows.len() {
            values.py().check_signals()?;
            let end = rows.len().min(row + ROWS_BETWEEN_SIGNALS);
            let first = values.get(rows.start + row)?;
            self.push(row, &first)?;
            row += 1;
            row += self.extend_run(&first, row, values, rows.start + row..rows.start + end)?;
            for row in std::mem::replace(&mut row, end)..end {
                self.push(row, &values.get(rows.start + row)?)?;
            }
        }
        Ok(())
    }

    /// Takes the `values` at `places`, from `row` on, for as long as they are of the class of the `last` one, and says
    /// how many. Most columns are of one class, which then needs no sorting.
    fn extend_run(
        &mut self,
        last: &Bound<'py, PyAny>,
        row: usize,
        values: &Objects<'py>,
        places: Range<usize>,
    ) -> PyResult<usize> {
        let mut run = places
            .map_while(|at| values.get(at).ok().filter(|value| value.get_type_ptr() == last.get_type_ptr()));
        if self.is_json {
            Ok(0)
        } else if let Some(floats) = self.floats.as_mut().filter(|_| last.is_exact_instance_of::<PyFloat>()) {
            let numbers: Vec<_> =
                run.map_while(|value| Some(value.cast_exact::<PyFloat>().ok()?.value())).collect();
            floats.append_slice(&numbers);
            Ok(numbers.len())
        } else if let Some(texts) = self.texts.as_mut().filter(|_| last.is_exact_instance_of::<PyString>()) {
            run.try_fold(0, |count, value| {
                texts.append_value(value.cast_exact::<PyString>()?.to_str()?);
                Ok(count + 1)
            })
        } else if let Some(others) = self.others.iter_mut().find(|others| others.holds(last))
            // Only the largest integers are among the others.
            && !last.is_exact_instance_of::<PyInt>()
        {
            run.try_fold(0, |count, value| others.push(row + count, &value).map(|()| count + 1))
        } else {
            Ok(0)
        }
    }

    /// Rows must ascend. Those that are skipped are null.
    #[inline]
    pub fn push(&mut self, row: usize, value: &Bound<'py, PyAny>) -> PyResult<()> {
        if self.is_json
            && let Some(document) = as_json(value)?
        {
            append!(self.texts, row, &document);
        } else if let Ok(number) = value.cast_exact::<PyFloat>() {
            append!(self.floats, row, number.value());
        } else if value.is_exact_instance_of::<PyInt>() {
            match value.extract() {
                Ok(number) => append!(self.integers, row, number),
                Err(_) => self.push_other(row, value)?,
            }
        } else if let Ok(text) = value.cast_exact::<PyString>() {
            append!(self.texts, row, text.to_str()?);
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            self.booleans.resize(row, None);
            self.booleans.push(Some(flag.is_true()));
        } else if !value.is_none() {
            self.push_rarer(row, value)?;
        }
        Ok(())
    }

    fn push_rarer(&mut self, row: usize, value: &Bound<'py, PyAny>) -> PyResult<()> {
        // A class that has been seen needs no more tests.
        if let Some(others) = self.others.iter_mut().find(|others| others.holds(value)) {
            others.push(row, value)?;
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            self.lists(row)?.extend(list.iter())?;
        } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
            self.lists(row)?.extend(tuple.iter())?;
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            self.push_dict(row, dict)?;
        } else if let Ok(bytes) = value.cast::<PyBytes>() {
            append!(self.bytes, row, bytes.as_bytes());
        } else if let Ok(text) = value.cast::<PyString>() {
            append!(self.texts, row, text.to_str()?);
        } else if let Ok(number) = value.cast::<PyFloat>() {
            append!(self.floats, row, number.value());
        } else {
            self.push_other(row, value)?;
        }
        Ok(())
    }

    fn push_dict(&mut self, row: usize, dict: &Bound<'py, PyDict>) -> PyResult<()> {
        if let Some(DataType::Map(..)) = self.like.map(Field::data_type) {
            return self.lists(row)?.extend_with_pairs(dict.iter());
        }
        self.structs(row).push(row, dict)
    }

    fn push_other(&mut self, row: usize, value: &Bound<'py, PyAny>) -> PyResult<()> {
        if let Some(others) = self.others.iter_mut().find(|others| others.holds(value)) {
            return others.push(row, value);
        }
        if value.is_instance_of::<PyMapping>() {
            return self.push_dict(row, &value.py().get_type::<PyDict>().call1((value,))?.cast_into()?);
        }
        self.others.push(Others {
            class: value.get_type(),
            rows: vec![row],
            values: PyList::new(value.py(), [value])?,
        });
        Ok(())
    }

    /// The lane of lists, ready for the items of the one at `row`.
    fn lists(&mut self, row: usize) -> PyResult<&mut Lists<'a, 'py>> {
        use DataType::*;
        let lists = match &mut self.lists {
            Some(lists) => lists,
            none => {
                let data_type = self.like.map(Field::data_type);
                let item = match data_type {
                    Some(List(item) | LargeList(item) | ListView(item) | LargeListView(item)) => {
                        Some(&**item)
                    }
                    Some(FixedSizeList(item, _) | Map(item, _)) => Some(&**item),
                    _ => None,
                };
                let items = Builder::new(item, Rules { gaps: true, nan_is_null: false }, self.depth + 1)?;
                let valid = NullBufferBuilder::new(0);
                let is_map = matches!(data_type, Some(Map(..)));
                none.insert(Box::new(Lists { starts: Vec::new(), valid, items, len: 0, is_map }))
            }
        };
        mark_valid(&mut lists.valid, row);
        lists.starts.resize(row + 1, lists.len as i64);
        Ok(lists)
    }

    fn structs(&mut self, row: usize) -> &mut Structs<'a, 'py> {
        let structs = self.structs.get_or_insert_with(|| {
            let like = match self.like.map(Field::data_type) {
                Some(DataType::Struct(fields)) => {
                    fields.iter().map(|field| (&**field.name(), &**field)).collect()
                }
                _ => HashMap::new(),
            };
            let rules = Rules { nan_is_null: false, ..self.rules };
            let depth = self.depth + 1;
            let (children, places) = Default::default();
            Box::new(Structs {
                like,
                rules,
                depth,
                valid: NullBufferBuilder::new(0),
                count: 0,
                children,
                places,
            })
        });
        mark_valid(&mut structs.valid, row);
        structs.count += 1;
        structs
    }

    /// The values as one array of `len` rows.
    pub fn finish(self, py: Python<'py>, len: usize) -> PyResult<Typed> {
        let Self { like, rules, depth, .. } = self;
        let wanted = like.map(plain);
        let mut lanes: Vec<Typed> = Vec::new();
        lanes.extend(self.lists.map(|lists| lists.finish(py, len)).transpose()?);
        lanes.extend(self.structs.map(|structs| structs.finish(py, len)).transpose()?);
        lanes.extend(booleans(self.booleans, len));
        lanes.extend(finish!(self.integers, len));
        lanes.extend(finish!(self.texts, len).map(|lane| narrowed(lane, DataType::Utf8)));
        lanes.extend(finish!(self.bytes, len).map(|lane| narrowed(lane, DataType::Binary)));
        if let Some(floats) = finish!(self.floats, len) {
            // A Python float has no width of its own to keep.
            lanes.push(match wanted.as_ref().filter(|wanted| holds_floats(wanted)) {
                Some(wanted) => converted(&floats, wanted, true)?,
                None => floats,
            });
        }
        for others in self.others {
            lanes.push(others.finish(like, rules, depth, len)?);
        }
        if rules.nan_is_null || wanted.as_ref().is_some_and(|wanted| !holds_floats(wanted)) {
            lanes = lanes.into_iter().map(without_nans).collect::<PyResult<_>>()?;
        }
        merge(lanes, wanted, len)
    }
}

fn booleans(mut lane: Vec<Option<bool>>, len: usize) -> Option<Typed> {
    lane.first()?;
    lane.resize(len, None);
    let values = BooleanBuffer::collect_bool(len, |row| lane[row] == Some(true));
    let valid = NullBuffer::new(BooleanBuffer::collect_bool(len, |row| lane[row].is_some()));
    Some((bare(DataType::Boolean), Arc::new(BooleanArray::new(values, Some(valid)))))
}

fn holds_floats(field: &Field) -> bool {
    field.data_type().is_floating() || field.extension_type_name() == Some("lance.bfloat16")
}

/// Text or bytes with 32-bit offsets, if they fit.
pub(super) fn narrowed(wide: Typed, data_type: DataType) -> Typed {
    converted(&wide, &bare(data_type), false).unwrap_or(wide)
}

fn mark_valid(valid: &mut NullBufferBuilder, row: usize) {
    pad(valid, row);
    valid.append_non_null();
}

fn pad(valid: &mut NullBufferBuilder, len: usize) {
    if valid.len() < len {
        valid.append_n_nulls(len - valid.len());
    }
}

struct Lists<'a, 'py> {
    starts: Vec<i64>,
    valid: NullBufferBuilder,
    items: Builder<'a, 'py>,
    /// How many items there are.
    len: usize,
    /// Whether they are for a map, whose entries may come as pairs.
    is_map: bool,
}

impl<'py> Lists<'_, 'py> {
    fn extend(&mut self, items: impl Iterator<Item = Bound<'py, PyAny>>) -> PyResult<()> {
        for item in items {
            if self.is_map && !item.is_instance_of::<PyDict>() {
                let pair: [_; 2] =
                    item.extract().map_err(|_| invalid("a map takes a dict, or a list of pairs"))?;
                self.extend_with_pairs([pair.into()].into_iter())?;
            } else {
                self.items.push(self.len, &item)?;
                self.len += 1;
            }
        }
        Ok(())
    }

    fn extend_with_pairs(
        &mut self,
        pairs: impl Iterator<Item = (Bound<'py, PyAny>, Bound<'py, PyAny>)>,
    ) -> PyResult<()> {
        let Some(DataType::Struct(parts)) = self.items.like.map(Field::data_type) else { return Ok(()) };
        for (key, value) in pairs {
            let entries = self.items.structs(self.len);
            for (part, value) in parts.iter().zip([key, value]) {
                let at = entries.place_of(value.py(), part.name())?;
                entries.children[at].values.push(self.len, &value)?;
            }
            self.len += 1;
        }
        Ok(())
    }

    fn finish(mut self, py: Python<'py>, len: usize) -> PyResult<Typed> {
        pad(&mut self.valid, len);
        self.starts.resize(len + 1, self.len as i64);
        let (item, items) = self.items.finish(py, self.len)?;
        let item = Arc::new(item.with_name("item"));
        let nulls = self.valid.finish();
        let lists: ArrayRef = if i32::try_from(self.len).is_ok() {
            let offsets = OffsetBuffer::new(self.starts.iter().map(|&start| start as i32).collect());
            Arc::new(ListArray::try_new(item, offsets, items, nulls).or_raise()?)
        } else {
            Arc::new(
                LargeListArray::try_new(item, OffsetBuffer::new(self.starts.into()), items, nulls)
                    .or_raise()?,
            )
        };
        Ok((bare(lists.data_type().clone()), lists))
    }
}

struct Structs<'a, 'py> {
    like: HashMap<&'a str, &'a Field>,
    rules: Rules,
    depth: usize,
    valid: NullBufferBuilder,
    /// How many dicts there are.
    count: usize,
    children: Vec<Child<'a, 'py>>,
    places: HashMap<String, usize>,
}

struct Child<'a, 'py> {
    name: String,
    /// The key that named it last. Most dicts use the very same objects, in the same order.
    key: Bound<'py, PyAny>,
    values: Builder<'a, 'py>,
    /// How many dicts have it.
    count: usize,
}

impl<'py> Structs<'_, 'py> {
    fn push(&mut self, row: usize, dict: &Bound<'py, PyDict>) -> PyResult<()> {
        let mut at = 0;
        for (key, value) in dict.iter() {
            if !self.children.get(at).is_some_and(|child| child.key.is(&key)) {
                let name = key.cast::<PyString>().map_err(|_| {
                    invalid(format!(
                        "the key {key:?} is not a str; for other keys, give the column a map type"
                    ))
                })?;
                let name = name.to_str()?;
                if self.children.get(at).is_none_or(|child| child.name != name) {
                    at = self.place_of(dict.py(), name)?;
                }
                self.children[at].key = key;
            }
            let child = &mut self.children[at];
            child.values.push(row, &value).map_err(|error| within(dict.py(), error, child.place()))?;
            child.count += 1;
            at += 1;
        }
        Ok(())
    }

    fn place_of(&mut self, py: Python<'py>, name: &str) -> PyResult<usize> {
        if let Some(&at) = self.places.get(name) {
            return Ok(at);
        } else if name.contains('\0') {
            return Err(invalid("a name holds a NUL character, where Arrow's C interface would cut it"));
        }
        let values = Builder::new(self.like.get(name).copied(), self.rules, self.depth)?;
        self.children.push(Child { name: name.into(), key: py.Ellipsis().into_bound(py), values, count: 0 });
        self.places.insert(name.into(), self.children.len() - 1);
        Ok(self.children.len() - 1)
    }

    fn finish(mut self, py: Python<'py>, len: usize) -> PyResult<Typed> {
        pad(&mut self.valid, len);
        let mut fields = Vec::new();
        let mut arrays = Vec::new();
        for child in self.children {
            if !self.rules.gaps && child.count < self.count {
                return Err(invalid(format!(
                    "some rows lack {:?}, which others have, and would erase its values: give every row the same \
                     columns and fields",
                    child.name
                )));
            }
            let place = child.place();
            let (field, array) = child.values.finish(py, len).map_err(|error| within(py, error, place))?;
            fields.push(field.with_name(child.name));
            arrays.push(array);
        }
        let fields = Fields::from(fields);
        let structs = StructArray::try_new_with_length(fields.clone(), arrays, self.valid.finish(), len);
        Ok((bare(DataType::Struct(fields)), Arc::new(structs.or_raise()?)))
    }
}

impl Child<'_, '_> {
    fn place(&self) -> String {
        format!("field {:?}", self.name)
    }
}

/// The values of one class that `pilum._values` converts.
struct Others<'py> {
    class: Bound<'py, PyType>,
    rows: Vec<usize>,
    values: Bound<'py, PyList>,
}

impl<'py> Others<'py> {
    fn holds(&self, value: &Bound<'py, PyAny>) -> bool {
        value.get_type_ptr() == self.class.as_type_ptr()
    }

    fn push(&mut self, row: usize, value: &Bound<'py, PyAny>) -> PyResult<()> {
        self.rows.push(row);
        self.values.append(value)
    }

    fn finish(self, like: Option<&Field>, rules: Rules, depth: usize, len: usize) -> PyResult<Typed> {
        let py = self.class.py();
        let converted = py.import("pilum._values")?.call_method1("of_one_class", (self.values,))?;
        if let Ok(simpler) = converted.cast::<PyList>() {
            let mut builder = Builder::new(like, rules, depth + 1)?;
            self.rows.iter().zip(simpler).try_for_each(|(&row, value)| builder.push(row, &value))?;
            return builder.finish(py, len);
        }
        let (field, array) = import::typed_array(&converted)?;
        if self.rows.len() == len {
            return Ok((field, array));
        }
        let mut picks = vec![None; len];
        self.rows.iter().zip(0..).for_each(|(&row, at)| picks[row] = Some(at));
        Ok((field, arrow_select::take::take(&array, &UInt64Array::from(picks), None).or_raise()?))
    }
}
