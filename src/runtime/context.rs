//! The threads, memory budget, cache and buffers that any number of tables share.

use std::fmt;
use std::fs::File;
use std::io;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytemuck::Pod;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::cache::{Cache, CacheStats};
use super::disk_cache::DiskCache;
use super::output::{BufferPool, Output};
use super::permits::Permits;
use super::{Ordered, PerProcess, lanes, limits, waiting};
use crate::base::{Error, FileId, Result, Watcher, locked};

/// The resources behind reads and writes. Cheap to clone, and safe to use after `fork`.
///
/// [`Context::default`] is one context that the whole process shares.
#[derive(Clone)]
pub struct Context {
    shared: Arc<Resources>,
    workload: Workload,
    /// Whether all computing stays on one thread, which leaves the pool to callers who wait.
    is_aside: bool,
}

/// What a context's jobs do with their time.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Workload {
    Computing,
    /// They wait for a remote store, many at once, and take turns to compute on what comes.
    Remote,
    /// They do little but wait.
    Waiting,
}

/// How many jobs may wait for storage, besides those that compute.
const WAITING_THREADS: usize = 32;

struct Resources {
    threads: usize,
    /// The budget and the cache's size, and whether each is a default, which yields to the process's limits.
    memory: (usize, bool),
    cache_bytes: (u64, bool),
    /// The processes that share a cache's default size.
    sharers: AtomicU64,
    /// What the process could still allocate when that was last looked at.
    headroom: AtomicU64,
    /// The bytes in the copies of local files, which count against the cache's size.
    copied_bytes: AtomicU64,
    disk_cache: Option<DiskCache>,
    pool: PerProcess<ThreadPool>,
    permits: PerProcess<Arc<Permits>>,
    cache: PerProcess<Cache>,
    /// One for every few threads, so that they seldom meet at its lock.
    buffers: PerProcess<Vec<Arc<BufferPool>>>,
}

/// The next context can then have the same pages, which on a virtual machine are far cheaper than fresh ones.
impl Drop for Resources {
    fn drop(&mut self) {
        self.buffers.try_get(|| None).into_iter().flatten().for_each(|pool| pool.close());
    }
}

/// The settings of a new [`Context`].
#[derive(Debug, Clone, Default)]
pub struct ContextBuilder {
    threads: Option<usize>,
    memory: Option<usize>,
    cache: Option<u64>,
    disk_cache: Option<(PathBuf, u64)>,
}

impl ContextBuilder {
    /// Worker threads. The default is one for each core that the process may use.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// The working memory of one operation, in bytes. The default is 1 GiB, or a quarter of the memory that the
    /// process may use if that is less.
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

    /// Also keeps what is read from object stores in one file of `bytes` in a local folder.
    /// It lasts between runs, and processes that give the same folder and size share it.
    pub fn disk_cache(mut self, folder: impl Into<PathBuf>, bytes: u64) -> Self {
        self.disk_cache = Some((folder.into(), bytes));
        self
    }

    /// Makes the context. Its threads start on first use.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::Error::InvalidInput) for a setting that is out of range, and
    /// [`Io`](crate::Error::Io) if the disk cache cannot be opened.
    pub fn build(self) -> Result<Context> {
        const MOST_THREADS: usize = 4096;
        if self.threads.is_some_and(|threads| !(1..=MOST_THREADS).contains(&threads)) {
            return Err(Error::invalid(format!("threads must be from 1 to {MOST_THREADS}")));
        }
        if self.memory == Some(0) {
            return Err(Error::invalid("the memory budget must be more than 0 bytes"));
        }
        let disk_cache = self.disk_cache.as_ref().map(|(folder, bytes)| DiskCache::open(folder, *bytes));
        Ok(self.with_defaults(disk_cache.transpose()?))
    }

    fn with_defaults(&self, disk_cache: Option<DiskCache>) -> Context {
        let quarter = limits::usable_memory() / 4;
        let shared = Arc::new(Resources {
            threads: self.threads.unwrap_or_else(cores),
            memory: (self.memory.unwrap_or(quarter.min(1 << 30) as usize), self.memory.is_none()),
            cache_bytes: (self.cache.unwrap_or(quarter), self.cache.is_none()),
            headroom: limits::headroom().unwrap_or(u64::MAX).into(),
            sharers: 1.into(),
            copied_bytes: 0.into(),
            disk_cache,
            pool: PerProcess::new(),
            permits: PerProcess::new(),
            cache: PerProcess::new(),
            buffers: PerProcess::new(),
        });
        Context { shared, workload: Workload::Computing, is_aside: false }
    }
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// The pool in `slot`. `None` while the system refuses the threads, and callers then do all the work themselves.
fn started(slot: &PerProcess<ThreadPool>, threads: impl FnOnce() -> usize) -> Option<&ThreadPool> {
    let start = || {
        let builder = ThreadPoolBuilder::new().num_threads(threads());
        let pool = builder.thread_name(|number| format!("pilum-{number}")).build();
        pool.inspect_err(|error| tracing::debug!("working on one thread, as no more start: {error}")).ok()
    };
    slot.try_get(start)
}

/// Lowers this thread's priority, where threads have their own.
fn yield_to_others() {
    #[cfg(target_os = "linux")]
    // SAFETY: the call takes no memory. A refusal only leaves the priority as it was.
    unsafe {
        libc::nice(10)
    };
}

/// Calls `job` with each place below `count`, on this thread and `helpers` of `pool`, until it returns false.
/// Not generic, so that its many callers share one copy.
fn run_each(pool: &ThreadPool, helpers: usize, count: usize, job: &(dyn Fn(usize) -> bool + Sync)) {
    let next = AtomicUsize::new(0);
    let working = AtomicUsize::new(helpers);
    let work = || {
        while let place = next.fetch_add(1, Ordering::Relaxed)
            && place < count
        {
            if !job(place) {
                next.fetch_max(count, Ordering::Relaxed);
            }
        }
    };
    pool.in_place_scope(|scope| {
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
}

impl Default for Context {
    fn default() -> Self {
        static SHARED: once_cell::race::OnceBox<Context> = once_cell::race::OnceBox::new();
        SHARED.get_or_init(|| Box::new(Self::builder().with_defaults(None))).clone()
    }
}

impl Context {
    /// Starts on a context with its own threads and cache.
    ///
    /// ```
    /// # fn example() -> pilum::Result<()> {
    /// use pilum::{Context, Table};
    ///
    /// let context = Context::builder().threads(4).memory(256 << 20).build()?;
    /// let table = Table::at("scenes").context(context).open()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn builder() -> ContextBuilder {
        ContextBuilder::default()
    }

    /// How many threads an operation uses.
    pub fn threads(&self) -> usize {
        if self.is_aside { 1 } else { self.shared.threads }
    }

    /// The working memory of one operation, in bytes.
    pub fn memory(&self) -> usize {
        self.whole_budget() / lanes::sharers()
    }

    fn whole_budget(&self) -> usize {
        const SMALLEST_DEFAULT: u64 = 4 << 20;
        match self.shared.memory {
            (bytes, true) => bytes.min(self.quarter_of_headroom().max(SMALLEST_DEFAULT) as usize),
            (bytes, false) => bytes,
        }
    }

    fn cache_bytes(&self) -> u64 {
        match self.shared.cache_bytes {
            (bytes, true) => {
                (bytes / self.shared.sharers.load(Ordering::Relaxed)).min(self.quarter_of_headroom())
            }
            (bytes, false) => bytes,
        }
    }

    /// Shrinks a cache of the default size to this process's share, as one of `processes` on the machine that each
    /// have one, such as the workers of a data loader. A size that was chosen stays.
    pub fn share_cache(&self, processes: usize) {
        self.shared.sharers.store(processes.max(1) as u64, Ordering::Relaxed);
        self.cache().resize(self.cache_bytes());
    }

    fn quarter_of_headroom(&self) -> u64 {
        self.shared.headroom.load(Ordering::Relaxed) / 4
    }

    /// Fits the default budget and cache to what `ulimit -v` and `ulimit -d` leave now.
    pub(crate) fn mind_limits(&self) {
        let headroom = limits::headroom().unwrap_or(u64::MAX);
        if self.shared.headroom.swap(headroom, Ordering::Relaxed) != headroom {
            self.cache().resize(self.cache_bytes());
        }
    }

    /// Fails if the process's limits leave too little to make `bytes` of values, which would end it.
    #[inline]
    pub(crate) fn check_room(&self, bytes: usize) -> Result<()> {
        /// Less than this is covered by the margin.
        const SMALL: usize = 256 << 10;
        const MARGIN: u64 = 16 << 20;
        // A buffer may grow once, and other threads may be about to take as much.
        let needed =
            || (bytes as u64).saturating_mul(1 + self.threads().min(4) as u64).saturating_add(MARGIN);
        let fits = || limits::headroom().is_none_or(|headroom| headroom >= needed());
        let release_idle = || self.buffer_pools().iter().fold(false, |any, pool| pool.release_idle() | any);
        if bytes < SMALL || fits() || release_idle() && fits() {
            return Ok(());
        }
        let cause =
            format!("the process's memory limit (`ulimit -v` or `-d`) leaves no room for {bytes} more bytes");
        Err(Error::from(io::Error::new(io::ErrorKind::OutOfMemory, cause)))
    }

    /// The cache's hits, misses and size.
    pub fn cache_stats(&self) -> CacheStats {
        let stats = self.cache().stats();
        CacheStats { bytes: stats.bytes + self.copied_bytes().load(Ordering::Relaxed), ..stats }
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }

    pub(crate) fn cache(&self) -> &Cache {
        self.shared.cache.get(|| Cache::new(self.cache_bytes(), self.shared.threads))
    }

    pub(crate) fn copied_bytes(&self) -> &AtomicU64 {
        &self.shared.copied_bytes
    }

    pub(crate) fn has_room_in_cache(&self, bytes: u64) -> bool {
        let stats = self.cache_stats();
        stats.bytes + bytes <= stats.capacity
    }

    /// About how many bytes of remote files the caches can hold, beside all else that is in them.
    pub(crate) fn room_for_pages(&self) -> u64 {
        self.cache_bytes().max(self.disk_cache().map_or(0, DiskCache::capacity)) / 4 * 3
    }

    pub(crate) fn disk_cache(&self) -> Option<&DiskCache> {
        self.shared.disk_cache.as_ref()
    }

    /// The same resources, with [`map`](Self::map) and [`ordered`](Self::ordered) as wide as suits a remote store
    /// or a local one.
    pub(crate) fn for_storage(&self, is_remote: bool) -> Self {
        Self { workload: if is_remote { Workload::Remote } else { Workload::Computing }, ..self.clone() }
    }

    /// The same resources, for jobs that mostly wait on any storage.
    pub(crate) fn for_waiting(&self) -> Self {
        Self { workload: Workload::Waiting, ..self.clone() }
    }

    /// The same resources, for a job that [`spawn_aside`](Self::spawn_aside) runs.
    pub(crate) fn aside(&self) -> Self {
        Self { is_aside: true, ..self.clone() }
    }

    /// Runs `job` on a thread of its own. Returns false if the system refuses that.
    pub(crate) fn spawn_aside(job: impl FnOnce() + Send + 'static) -> bool {
        // A pool of one, so that rayon code in the job stays on it.
        let builder = ThreadPoolBuilder::new().num_threads(1).thread_name(|_| "pilum-upkeep".into());
        builder
            .start_handler(|_| yield_to_others())
            .panic_handler(drop)
            .build()
            .map(|pool| pool.spawn(job))
            .is_ok()
    }

    /// How many jobs run at once.
    pub(crate) fn width(&self) -> usize {
        if self.waits() { WAITING_THREADS + self.threads() } else { self.threads() }
    }

    /// Whether jobs wait for storage.
    pub(super) fn waits(&self) -> bool {
        self.workload != Workload::Computing
    }

    /// Runs one of the jobs of [`map`](Self::map) or [`ordered`](Self::ordered) that [wait](Self::waits).
    pub(super) fn run_waiting<R>(&self, watcher: &Watcher, job: impl FnOnce() -> R) -> R {
        let _watching = watcher.clone().install();
        match self.workload {
            Workload::Remote => self.shared.permits.get(|| Permits::new(self.shared.threads)).computing(job),
            _ => job(),
        }
    }

    /// The pool of [`width`](Self::width) threads.
    pub(crate) fn pool(&self) -> Option<&ThreadPool> {
        // Waits never hold up the threads of local work. Permits bound the computing here, so all contexts share it.
        static WAITING: PerProcess<ThreadPool> = PerProcess::new();
        // Their stacks and the allocator's room for each would take much of a limited address space.
        if self.waits() && self.quarter_of_headroom() >= 1 << 30 {
            return started(&WAITING, || WAITING_THREADS + cores()).or_else(|| self.working_pool());
        }
        self.working_pool()
    }

    /// The pool of [`threads`](Self::threads) threads, for jobs that never wait.
    pub(crate) fn working_pool(&self) -> Option<&ThreadPool> {
        if self.is_aside { None } else { started(&self.shared.pool, || self.threads()) }
    }

    /// Runs rayon code on this context's threads. Waking them costs tens of microseconds.
    pub(crate) fn install<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        if let Some(pool) = self.working_pool() {
            return pool.install(work);
        }
        if rayon::current_thread_index().is_none() {
            // This thread becomes a pool of one, for good.
            std::mem::forget(ThreadPoolBuilder::new().num_threads(1).use_current_thread().build());
        }
        work()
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
        let helpers = self.width().min(items.len()).saturating_sub(1);
        let mut results = Vec::with_capacity(items.len());
        let Some(pool) = (helpers > 0).then(|| self.pool()).flatten() else {
            for item in items {
                results.push(job(item)?);
            }
            return Ok(results);
        };
        let mut slots = Vec::with_capacity(items.len());
        for item in items {
            slots.push(Mutex::new((Some(item), None)));
        }
        self.run_each(pool, helpers, slots.len(), &|place| {
            let (item, result) = &mut *locked(&slots[place]);
            result.insert(job(item.take().expect("each place is run once"))).is_ok()
        });
        for slot in &slots {
            results.push(locked(slot).1.take().expect("places are run in order, up to an error")?);
        }
        Ok(results)
    }

    fn run_each(
        &self,
        pool: &ThreadPool,
        helpers: usize,
        count: usize,
        job: &(dyn Fn(usize) -> bool + Sync),
    ) {
        if !self.waits() {
            return run_each(pool, helpers, count, job);
        }
        let watcher = Watcher::current();
        waiting(|| run_each(pool, helpers, count, &|place| self.run_waiting(&watcher, || job(place))));
    }

    /// Maps `items` in parallel, ahead of the consumer, and yields the results in order.
    /// `weight` is the memory that an item's result takes; a quarter of the budget is worked ahead.
    pub(crate) fn ordered<T: Send + 'static, R: Send + 'static>(
        &self,
        items: impl Iterator<Item = T> + Send + 'static,
        weight: impl Fn(&T) -> usize + Send + 'static,
        job: impl Fn(T) -> Result<R> + Send + Sync + 'static,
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

    /// This thread's pool.
    pub(super) fn buffers(&self) -> &Arc<BufferPool> {
        let pools = self.buffer_pools();
        &pools[lanes::stripe(pools.len())]
    }

    fn buffer_pools(&self) -> &[Arc<BufferPool>] {
        const THREADS_PER_POOL: usize = 8;
        self.shared.buffers.get(|| {
            let pools = self.shared.threads.div_ceil(THREADS_PER_POOL);
            Vec::from_iter((0..pools).map(|_| BufferPool::new(self.whole_budget() / pools)))
        })
    }

    /// A nameless file in the system's temporary folder, for what does not fit in the budget.
    pub(crate) fn spill_file(&self) -> Result<File> {
        let path = std::env::temp_dir().join(format!("pilum-{}.spill", FileId::random()?));
        let open = || {
            use std::os::unix::fs::OpenOptionsExt;
            let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
            std::fs::remove_file(&path).map(|()| file)
        };
        open().map_err(|error| Error::from(error).at_path(path.display()))
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("threads", &self.threads())
            .field("memory", &self.memory())
            .field("cache", &self.cache_bytes())
            .finish()
    }
}
