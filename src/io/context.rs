//! The threads, memory budget, cache and buffers that any number of tables share.

use std::fmt;
use std::fs::File;
use std::num::NonZero;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytemuck::Pod;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::cache::{Cache, CacheStats};
use super::output::{BufferPool, Output};
use super::{Ordered, PerProcess};
use crate::base::{Error, FileId, Result, locked};

/// The resources behind reads and writes. Cheap to clone, and safe to use after `fork`.
///
/// [`Context::default`] is one context that the whole process shares.
#[derive(Clone)]
pub struct Context(Arc<Resources>);

struct Resources {
    threads: usize,
    memory: usize,
    cache_bytes: u64,
    pool: PerProcess<ThreadPool>,
    cache: PerProcess<Cache>,
    buffers: PerProcess<Arc<BufferPool>>,
}

/// The settings of a new [`Context`].
#[derive(Debug, Clone, Default)]
pub struct ContextBuilder {
    threads: Option<usize>,
    memory: Option<usize>,
    cache: Option<u64>,
}

impl ContextBuilder {
    /// Worker threads. The default is one for each core that the process may use.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// The working memory of one operation, in bytes. The default is 1 GiB.
    /// Mapped pages and results that are handed out do not count.
    pub fn memory(mut self, bytes: usize) -> Self {
        self.memory = Some(bytes);
        self
    }

    /// The size of the cache, in bytes. The default is a quarter of the memory that the process may use.
    pub fn cache(mut self, bytes: u64) -> Self {
        self.cache = Some(bytes);
        self
    }

    /// Makes the context. Its threads start on first use.
    pub fn build(self) -> Result<Context> {
        const MOST_THREADS: usize = 4096;
        if self.threads.is_some_and(|threads| !(1..=MOST_THREADS).contains(&threads)) {
            return Err(Error::invalid(format!("threads must be from 1 to {MOST_THREADS}")));
        }
        if self.memory == Some(0) {
            return Err(Error::invalid("the memory budget must be more than 0 bytes"));
        }
        Ok(self.with_defaults())
    }

    fn with_defaults(self) -> Context {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        Context(Arc::new(Resources {
            threads: self.threads.unwrap_or_else(cores),
            memory: self.memory.unwrap_or(1 << 30),
            cache_bytes: self.cache.unwrap_or_else(|| usable_memory() / 4),
            pool: PerProcess::new(),
            cache: PerProcess::new(),
            buffers: PerProcess::new(),
        }))
    }
}

/// The machine's memory, or the container's limit where that is lower.
fn usable_memory() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    let physical = pages.max(0) as u64 * rustix::param::page_size() as u64;
    ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]
        .iter()
        .filter_map(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok())
        .fold(physical, u64::min)
}

impl Default for Context {
    fn default() -> Self {
        static SHARED: once_cell::race::OnceBox<Context> = once_cell::race::OnceBox::new();
        SHARED.get_or_init(|| Box::new(Self::builder().with_defaults())).clone()
    }
}

impl Context {
    /// Starts on a context with its own threads and cache.
    pub fn builder() -> ContextBuilder {
        ContextBuilder::default()
    }

    /// How many threads an operation uses.
    pub fn threads(&self) -> usize {
        self.0.threads
    }

    /// The working memory of one operation, in bytes.
    pub fn memory(&self) -> usize {
        self.0.memory
    }

    /// The cache's hits, misses and size.
    pub fn cache_stats(&self) -> CacheStats {
        self.cache().stats()
    }

    pub(super) fn cache(&self) -> &Cache {
        self.0.cache.get(|| Cache::new(self.0.cache_bytes, self.0.threads))
    }

    pub(super) fn pool(&self) -> &ThreadPool {
        self.0.pool.get(|| {
            let builder = ThreadPoolBuilder::new().num_threads(self.0.threads);
            builder.thread_name(|number| format!("pilum-{number}")).build().expect("the OS refused a thread")
        })
    }

    /// Runs rayon code on this context's threads. Waking them costs tens of microseconds.
    pub(crate) fn install<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        self.pool().install(work)
    }

    /// Maps `items` in parallel and in order, stopping at the first error.
    ///
    /// The caller starts at once and the pool joins in as it wakes, so unlike [`install`](Self::install)
    /// this pays off from about 50 microseconds of work. One item never leaves the caller's thread.
    pub(crate) fn map<T: Send, R: Send>(
        &self,
        items: impl IntoIterator<Item = T>,
        job: impl Fn(T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let items: Vec<T> = items.into_iter().collect();
        let helpers = self.0.threads.min(items.len()).saturating_sub(1);
        if helpers == 0 {
            return items.into_iter().map(job).collect();
        }
        let results: Vec<_> = items.iter().map(|_| Mutex::new(None)).collect();
        let queue = Mutex::new(items.into_iter().zip(&results));
        let (failed, working) = (AtomicBool::new(false), AtomicUsize::new(helpers));
        let work = || {
            while !failed.load(Ordering::Relaxed) {
                let Some((item, slot)) = locked(&queue).next() else { break };
                let result = job(item);
                failed.fetch_or(result.is_err(), Ordering::Relaxed);
                *locked(slot) = Some(result);
            }
        };
        self.pool().in_place_scope(|scope| {
            for _ in 0..helpers {
                scope.spawn(|_| {
                    work();
                    working.fetch_sub(1, Ordering::Relaxed);
                });
            }
            work();
            // Going to sleep and being woken would take longer than the helpers' last short items.
            let start = Instant::now();
            while working.load(Ordering::Relaxed) > 0 && start.elapsed() < Duration::from_micros(100) {
                std::hint::spin_loop();
            }
        });
        results.iter().filter_map(|slot| locked(slot).take()).collect()
    }

    /// Maps `items` in parallel, ahead of the consumer, and yields the results in order.
    /// `weight` is the memory that an item's result takes; a quarter of the budget is worked ahead.
    pub(crate) fn ordered<T: Send + 'static, R: Send + 'static>(
        &self,
        items: impl Iterator<Item = T> + Send + 'static,
        weight: impl Fn(&T) -> usize + Send + 'static,
        job: impl Fn(T) -> R + Send + Sync + 'static,
    ) -> Ordered<R> {
        let job = Arc::new(job);
        Ordered::new(
            self.clone(),
            items.map(move |item| {
                let job = job.clone();
                (weight(&item), Box::new(move || job(item)) as _)
            }),
        )
    }

    /// A buffer of `len` values, whose contents are stale rather than zero.
    #[inline]
    pub(crate) fn output<T: Pod>(&self, len: usize) -> Output<T> {
        Output::new(self, len)
    }

    pub(super) fn buffers(&self) -> &Arc<BufferPool> {
        self.0.buffers.get(|| BufferPool::new(self.0.memory))
    }

    /// A nameless file in the system's temporary folder, for what does not fit in the budget.
    pub(crate) fn spill_file(&self) -> Result<File> {
        let path = std::env::temp_dir().join(format!("pilum-{}.spill", FileId::random()?));
        let open = || {
            use std::os::unix::fs::OpenOptionsExt;
            let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
            std::fs::remove_file(&path).map(|()| file)
        };
        open().map_err(|error| Error::io(error).at(path.display()))
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Resources { threads, memory, cache_bytes, .. } = &*self.0;
        f.debug_struct("Context")
            .field("threads", threads)
            .field("memory", memory)
            .field("cache", cache_bytes)
            .finish()
    }
}
