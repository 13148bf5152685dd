//! Cuts the rows that a change makes into batches of bounded memory.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_buffer::ArrowNativeType;
use arrow_schema::DataType;

use crate::base::{Control, Result};
use crate::layout::nesting::batches::{BATCH_BYTES, batch_bytes};
use crate::table::draft::Draft;
use crate::table::read::at_most;

/// Turns `items` into rows, in chunks of bounded memory. Each is sized by what the last one took, and is halved
/// if `rows` finds under its control that it takes much more.
pub(crate) fn in_bounded_chunks<T>(
    mut items: &[T],
    draft: &Draft,
    rows: impl Fn(&[T], &Control) -> Result<RecordBatch>,
) -> impl Iterator<Item = Result<RecordBatch>> {
    const MAX_ROWS: usize = 1 << 16;
    let wanted = BATCH_BYTES.min(draft.store.context().memory() / 16).max(1);
    let mut len = 64;
    std::iter::from_fn(move || {
        (!items.is_empty()).then(|| {
            let made = at_most(len.min(items.len()), 2 * wanted, &draft.control, |len, control| {
                rows(&items[..len], control)
            });
            let taken = made.as_ref().map_or(items.len(), |(taken, _)| *taken);
            items = &items[taken..];
            let (_, batch) = made?;
            len = (taken * wanted / batch_bytes(&batch).max(1)).clamp(1, MAX_ROWS.min(taken * 16));
            Ok(batch)
        })
    })
}

/// Counts rows of batches in memory against the control's bound, as a read counts those of files. A few large
/// values can be picked so often that their copies take far more than the batches do.
pub(crate) fn spend_on<'a>(
    picks: impl Iterator<Item = (&'a RecordBatch, usize)>,
    control: &Control,
) -> Result<()> {
    let row_bytes = |(batch, row): (&RecordBatch, usize)| -> usize {
        batch.columns().iter().map(|column| bytes_of(column, row..row + 1)).sum()
    };
    control.spend(|| picks.map(row_bytes).sum::<usize>() as u64)
}

fn bytes_of(array: &dyn Array, rows: Range<usize>) -> usize {
    fn span<O: ArrowNativeType>(offsets: &[O], rows: &Range<usize>) -> Range<usize> {
        offsets[rows.start].as_usize()..offsets[rows.end].as_usize()
    }
    match array.data_type() {
        DataType::Utf8 => span(array.as_string::<i32>().offsets(), &rows).len(),
        DataType::LargeUtf8 => span(array.as_string::<i64>().offsets(), &rows).len(),
        DataType::Binary => span(array.as_binary::<i32>().offsets(), &rows).len(),
        DataType::LargeBinary => span(array.as_binary::<i64>().offsets(), &rows).len(),
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            bytes_of(lists.values(), span(lists.offsets(), &rows))
        }
        DataType::LargeList(_) => {
            let lists = array.as_list::<i64>();
            bytes_of(lists.values(), span(lists.offsets(), &rows))
        }
        DataType::Map(..) => bytes_of(array.as_map().entries(), span(array.as_map().offsets(), &rows)),
        DataType::FixedSizeList(_, size) => {
            let size = *size as usize;
            bytes_of(array.as_fixed_size_list().values(), rows.start * size..rows.end * size)
        }
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|field| bytes_of(field, rows.clone())).sum()
        }
        DataType::FixedSizeBinary(size) => rows.len() * *size as usize,
        // Copies of views and of dictionaries' codes share their values.
        other => rows.len() * other.primitive_width().unwrap_or(16),
    }
}
