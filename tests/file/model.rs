//! What an array means, apart from how it is laid out. The fuzz targets use it too.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, downcast_dictionary_array, downcast_run_array};
use arrow_buffer::ArrowNativeType;
use arrow_schema::DataType;

/// Floats are their bits, so NaNs and signed zeros must come back exactly.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Bytes(Vec<u8>),
    Items(Vec<Value>),
    Member(i8, Box<Value>),
}

/// The rows of some batches.
pub fn rows_of(batches: &[RecordBatch]) -> Vec<Value> {
    batches.iter().flat_map(|batch| zipped(batch.columns(), batch.num_rows())).collect()
}

fn zipped(columns: &[ArrayRef], len: usize) -> Vec<Value> {
    let mut columns: Vec<_> = columns.iter().map(|column| values(column).into_iter()).collect();
    (0..len)
        .map(|_| Value::Items(columns.iter_mut().map(|column| column.next().unwrap()).collect()))
        .collect()
}

fn values(array: &dyn Array) -> Vec<Value> {
    use DataType::*;
    let each = |value: &dyn Fn(usize) -> Value| {
        (0..array.len()).map(|row| if array.is_null(row) { Value::Null } else { value(row) }).collect()
    };
    let lists = |children: &dyn Array, span: &dyn Fn(usize) -> (usize, usize)| {
        let children = values(children);
        each(&|row| Value::Items(children[span(row).0..][..span(row).1].to_vec()))
    };
    macro_rules! offset_lists {
        ($list:expr, $children:ident) => {
            lists($list.$children(), &|row| ($list.offsets()[row] as usize, $list.value_length(row) as usize))
        };
    }
    macro_rules! view_lists {
        ($list:expr) => {
            lists($list.values(), &|row| ($list.offsets()[row] as usize, $list.sizes()[row] as usize))
        };
    }
    match array.data_type() {
        Null => each(&|_| Value::Null),
        Boolean => each(&|row| Value::Bytes(vec![array.as_boolean().value(row).into()])),
        Utf8 | LargeUtf8 | Utf8View => values(&arrow_cast::cast(array, &BinaryView).unwrap()),
        Binary | LargeBinary | BinaryView => {
            let views = arrow_cast::cast(array, &BinaryView).unwrap();
            each(&|row| Value::Bytes(views.as_binary_view().value(row).to_vec()))
        }
        FixedSizeBinary(_) => each(&|row| Value::Bytes(array.as_fixed_size_binary().value(row).to_vec())),
        Struct(_) => {
            let rows = zipped(array.as_struct().columns(), array.len());
            each(&|row| rows[row].clone())
        }
        FixedSizeList(_, size) => {
            lists(array.as_fixed_size_list().values(), &|row| (row * *size as usize, *size as usize))
        }
        List(_) => offset_lists!(array.as_list::<i32>(), values),
        LargeList(_) => offset_lists!(array.as_list::<i64>(), values),
        Map(..) => offset_lists!(array.as_map(), entries),
        ListView(_) => view_lists!(array.as_list_view::<i32>()),
        LargeListView(_) => view_lists!(array.as_list_view::<i64>()),
        Union(fields, _) => {
            let union = array.as_union();
            let children: HashMap<_, _> =
                fields.iter().map(|(id, _)| (id, values(union.child(id)))).collect();
            each(&|row| {
                Value::Member(
                    union.type_id(row),
                    children[&union.type_id(row)][union.value_offset(row)].clone().into(),
                )
            })
        }
        Dictionary(..) => {
            let entries = values(array.as_any_dictionary().values());
            downcast_dictionary_array!(array => each(&|row| entries[array.keys().value(row).as_usize()].clone()), _ => unreachable!())
        }
        RunEndEncoded(..) => downcast_run_array! {
            array => {
                let runs = values(array.values());
                each(&|row| runs[array.get_physical_index(row)].clone())
            },
            _ => unreachable!(),
        },
        other => {
            let (data, width) = (array.to_data(), other.primitive_width().unwrap());
            each(&|row| Value::Bytes(data.buffers()[0][row * width..][..width].to_vec()))
        }
    }
}
