//! Reads one partition of a scan: every n-th part, under the dynamic filters as they stand before each.

use std::task::Poll;

use arrow::datatypes::SchemaRef;
use datafusion_common::Result;
use datafusion_execution::SendableRecordBatchStream;
use datafusion_physical_plan::metrics::BaselineMetrics;
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use pilum::arrow_array::RecordBatch;
use pilum::{Filter, SortKey, Table};
use pilum_engine::Parts;

use crate::bridge::export;
use crate::external;
use crate::filters::Translator;
use crate::scan::Hints;

/// How many parts of a remote table each partition reads at once.
const REMOTE_PARTS: usize = 4;

pub(crate) struct Partition {
    pub table: Option<Table>,
    pub parts: Parts,
    pub schema: SchemaRef,
    pub hints: Hints,
    pub batch_size: usize,
    pub metrics: BaselineMetrics,
}

type Batches = BoxStream<'static, pilum::Result<RecordBatch>>;

impl Partition {
    /// The rows of partition `number` of `count`.
    pub fn stream(self, number: usize, count: usize) -> SendableRecordBatchStream {
        let (schema, metrics, size) = (self.schema.clone(), self.metrics.clone(), self.batch_size);
        // The best rows of a part tend to lie at the end that the parts are read from.
        let is_reversed = self.hints.order.as_ref().is_some_and(|(_, descends)| *descends);
        let batches = stream::once(self.batches(number, count)).try_flatten().map_err(external);
        let exported = schema.clone();
        let slices = batches.map(move |batch| -> Result<_> {
            let batch = export::batch(&batch?, &exported)?;
            let rows = batch.num_rows();
            metrics.record_output(rows);
            let mut slices: Vec<_> =
                (0..rows).step_by(size).map(|start| Ok(batch.slice(start, size.min(rows - start)))).collect();
            if is_reversed {
                slices.reverse();
            }
            Ok(stream::iter(slices))
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, slices.try_flatten()))
    }

    async fn batches(mut self, number: usize, count: usize) -> pilum::Result<Batches> {
        let is_remote = matches!(&self.parts, Parts::Scan(parts) if parts.is_remote());
        let numbers = match (self.parts.clone(), self.hints.order.clone()) {
            (Parts::Scan(parts), Some((column, descends))) => {
                let key = if descends { SortKey::descending(column) } else { column.into() };
                blocking::unblock(move || parts.promising_first(&key)).await?
            }
            (parts, _) => (0..parts.count()).collect(),
        };
        let numbers: Vec<_> = numbers.into_iter().skip(number).step_by(count).collect();
        let mut seen = None;
        let reads = stream::iter(numbers).map(move |part| {
            self.tighten(&mut seen)?;
            Ok::<Batches, pilum::Error>(match &self.parts {
                Parts::Scan(parts) if is_remote => parts.stream(part).boxed(),
                // Decoded on this thread, the rows are in its cache for the operators above.
                Parts::Scan(_) => stream::iter(self.parts.read(part)).boxed(),
                Parts::Hits(_) => {
                    let hits = self.parts.clone();
                    stream::once(blocking::unblock(move || hits.read(part))).flat_map(stream::iter).boxed()
                }
            })
        });
        let started = reads.map_ok(|batches| async {
            // Parts that a filter empties must not keep the thread from other tasks, or the query from being cancelled.
            yield_now().await;
            let (first, rest) = batches.into_future().await;
            Ok(stream::iter(first).chain(rest))
        });
        Ok(started.try_buffered(if is_remote { REMOTE_PARTS } else { 1 }).try_flatten().boxed())
    }

    /// Plans the dynamic filters anew if they have changed since the generation that was `seen`.
    fn tighten(&mut self, seen: &mut Option<u64>) -> pilum::Result<()> {
        let (Some(table), Parts::Scan(parts)) = (&self.table, &mut self.parts) else { return Ok(()) };
        let generations = self.hints.filters.iter().map(|filter| filter.expr.snapshot_generation());
        let generation = Some(generations.fold(0, u64::wrapping_add));
        if std::mem::replace(seen, generation) == generation {
            return Ok(());
        }
        let translator = Translator { table, schema: &self.schema };
        let current = self.hints.filters.iter().filter_map(|filter| translator.translate(&filter.current()?));
        let hint = Filter::all(current.map(|pushed| pushed.filter));
        if hint == Filter::from(true) { Ok(()) } else { parts.tighten(hint) }
    }
}

/// Across libraries, tokio's own does not know the task.
async fn yield_now() {
    let mut has_yielded = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}
