//! Futures and streams over the blocking builders. The work runs on other threads, so any runtime can await it.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;

use arrow_array::{RecordBatch, RecordBatchIterator};
use arrow_schema::{ArrowError, SchemaRef};
use blocking::{Task, unblock};
use futures_core::Stream;

use crate::base::{CancelToken, Error, Result};
use crate::search::{HybridSearch, Search, TextSearch};
use crate::table::{Batches, Get, Scan, ScanParts, Table, TableOptions, Take};

/// The future of a read or of opening a table. Work that has begun goes on to its end if this is dropped.
#[must_use = "the result is lost unless it is awaited"]
#[derive(Debug)]
pub struct Unblocked<T>(Task<Result<T>>);

impl<T: Send + 'static> Unblocked<T> {
    fn new(job: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        Self(unblock(job))
    }
}

impl<T> Future for Unblocked<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut std::task::Context<'_>) -> Poll<Result<T>> {
        Pin::new(&mut self.0).poll(context)
    }
}

macro_rules! awaitable {
    ($($builder:ty => $method:ident -> $output:ty),* $(,)?) => {$(
        #[doc = concat!("Awaiting it is [`", stringify!($method), "`](Self::", stringify!($method), "), without blocking.")]
        impl IntoFuture for $builder {
            type Output = Result<$output>;
            type IntoFuture = Unblocked<$output>;

            fn into_future(self) -> Unblocked<$output> {
                Unblocked::new(move || self.$method())
            }
        }
    )*};
}

awaitable! {
    TableOptions => open -> Table,
    Scan => to_batch -> RecordBatch,
    Take => run -> RecordBatch,
    Get => run -> RecordBatch,
    Search => run -> RecordBatch,
    TextSearch => run -> RecordBatch,
    HybridSearch => run -> RecordBatch,
}

type NextBatch = Task<(Option<Result<RecordBatch, ArrowError>>, Batches)>;

/// A running scan, as a stream that ends after its first error. Dropping it ends the scan.
#[must_use = "a stream does nothing unless it is polled"]
pub struct ScanStream {
    schema: SchemaRef,
    /// Reads one batch ahead, and hands the scan back with it.
    next: Option<NextBatch>,
}

impl ScanStream {
    fn new(batches: Batches) -> Self {
        Self {
            schema: arrow_array::RecordBatchReader::schema(&batches),
            next: Some(Self::read_next(batches)),
        }
    }

    fn read_next(mut batches: Batches) -> NextBatch {
        unblock(move || (batches.next(), batches))
    }

    /// The columns of the batches.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }
}

impl Stream for ScanStream {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut std::task::Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(next) = &mut self.next else { return Poll::Ready(None) };
        let (batch, batches) = std::task::ready!(Pin::new(next).poll(context));
        self.next = matches!(batch, Some(Ok(_))).then(|| Self::read_next(batches));
        Poll::Ready(batch.map(|batch| batch.map_err(Error::from)))
    }
}

impl Drop for ScanStream {
    fn drop(&mut self) {
        // A scan waits for the morsels that are being read as it is dropped, which must not hold up a runtime.
        if let Some(next) = self.next.take() {
            unblock(move || drop(next)).detach();
        }
    }
}

impl fmt::Debug for ScanStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScanStream").field("schema", &self.schema).finish_non_exhaustive()
    }
}

impl Scan {
    /// [`run`](Self::run), without blocking.
    pub fn stream(&self) -> Unblocked<ScanStream> {
        let scan = self.clone();
        Unblocked::new(move || scan.run().map(ScanStream::new))
    }
}

impl ScanParts {
    /// [`read`](Self::read), without blocking. The first batch is on its way when this returns.
    pub fn stream(&self, part: usize) -> ScanStream {
        ScanStream::new(self.read(part))
    }
}

struct CancelOnDrop(Option<CancelToken>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(CancelToken::cancel);
    }
}

impl Table {
    /// Runs any of the blocking calls, such as a change, and then moves this handle to where they left theirs.
    ///
    /// Dropping the future cancels them. A change may have committed by then, which [`refresh`](Self::refresh) shows.
    ///
    /// ```
    /// # async fn example(table: &mut pilum::Table) -> pilum::Result<()> {
    /// use pilum::col;
    ///
    /// table.unblock(|table| table.delete(col("id").lt(100))).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn unblock<T: Send + 'static>(
        &mut self,
        calls: impl FnOnce(&mut Table) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let control = self.control().clone();
        let token = CancelToken::new();
        let mut guard = CancelOnDrop(Some(token.clone()));
        let own = control.clone();
        let either = control.clone().cancel_when(move || token.is_cancelled() || own.check().is_err());
        let mut table = self.clone().with_control(either);
        let (outcome, table) = unblock(move || (calls(&mut table), table)).await;
        // What the calls returned, such as a scan, may still have the token.
        guard.0 = None;
        *self = table.with_control(control);
        outcome
    }

    /// [`append`](Self::append) for a stream. Nothing is added if it fails, or if the future is dropped before it ends.
    pub async fn append_stream<E: Into<Error>>(
        &mut self,
        schema: SchemaRef,
        batches: impl Stream<Item = Result<RecordBatch, E>>,
    ) -> Result<u64> {
        feed(schema, batches, |reader| self.unblock(|table| table.append(reader))).await
    }

    /// [`overwrite`](Self::overwrite) for a stream, which is atomic as [`append_stream`](Self::append_stream) is.
    pub async fn overwrite_stream<E: Into<Error>>(
        &mut self,
        schema: SchemaRef,
        batches: impl Stream<Item = Result<RecordBatch, E>>,
    ) -> Result<u64> {
        feed(schema, batches, |reader| self.unblock(|table| table.overwrite(reader))).await
    }
}

impl TableOptions {
    /// [`write`](Self::write) for a stream, which is atomic as [`Table::append_stream`] is.
    pub async fn write_stream<E: Into<Error>>(
        self,
        schema: SchemaRef,
        batches: impl Stream<Item = Result<RecordBatch, E>>,
    ) -> Result<Table> {
        feed(schema, batches, |reader| unblock(|| self.write(reader))).await
    }
}

type FedReader = RecordBatchIterator<Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send>>;

/// Passes `batches` on to the blocking reader that `write` consumes.
async fn feed<T, E: Into<Error>, W: Future<Output = Result<T>>>(
    schema: SchemaRef,
    batches: impl Stream<Item = Result<RecordBatch, E>>,
    write: impl FnOnce(FedReader) -> W,
) -> Result<T> {
    // The end is a message of its own, so that a sender that was dropped is not taken for it.
    let (sender, receiver) = async_channel::bounded::<Option<Result<RecordBatch, ArrowError>>>(2);
    let received =
        std::iter::from_fn(move || receiver.recv_blocking().unwrap_or(Some(Err(Error::Cancelled.into()))));
    let mut written = pin!(write(RecordBatchIterator::new(Box::new(received.fuse()), schema)));
    let mut sending = pin!(async {
        let mut batches = pin!(batches);
        loop {
            let next = poll_fn(|context| batches.as_mut().poll_next(context)).await;
            let next = next.map(|batch| batch.map_err(|error| ArrowError::from(error.into())));
            let is_last = !matches!(next, Some(Ok(_)));
            if sender.send(next).await.is_err() || is_last {
                break std::future::pending::<()>().await;
            }
        }
    });
    poll_fn(|context| {
        let _ = sending.as_mut().poll(context);
        written.as_mut().poll(context)
    })
    .await
}
