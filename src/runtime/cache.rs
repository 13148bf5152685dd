//! The one size-bounded memory cache. Keys are file ids, so an entry is never stale.

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use quick_cache::{OptionsBuilder, Weighter};

use super::lanes::stripe;
use crate::base::{Control, Counter, FileId, Result};

/// How a [`Context`](super::Context)'s cache is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// Look-ups that it answered.
    pub hits: u64,
    /// Look-ups that it could not answer.
    pub misses: u64,
    /// Items held.
    pub entries: u64,
    /// Bytes held, with the copies of local files that are read often.
    pub bytes: u64,
    /// The most bytes that it will hold.
    pub capacity: u64,
}

type CacheKey = (FileId, u64, TypeId);
type CachedItem = (Arc<dyn Any + Send + Sync>, u64);

#[derive(Clone)]
struct ByBytes;

impl Weighter<CacheKey, CachedItem> for ByBytes {
    fn weight(&self, _: &CacheKey, (_, bytes): &CachedItem) -> u64 {
        const BOOKKEEPING: u64 = 128;
        bytes + BOOKKEEPING
    }
}

pub(crate) struct Cache {
    items: quick_cache::sync::Cache<CacheKey, CachedItem, ByBytes, foldhash::fast::RandomState>,
    /// One for each thread, or nearly.
    look_ups: Box<[LookUps]>,
}

/// On cache lines of their own.
#[derive(Default)]
#[repr(align(128))]
struct LookUps {
    hits: AtomicU64,
    misses: AtomicU64,
}

impl Cache {
    pub fn new(capacity: u64, threads: usize) -> Self {
        // An item must fit in one shard, so a small cache has few.
        const SHARD_BYTES: u64 = 256 << 20;
        let options = OptionsBuilder::new()
            .weight_capacity(capacity)
            .estimated_items_capacity(16_384)
            .shards(((capacity / SHARD_BYTES) as usize).clamp(1, threads * 4))
            .build()
            .expect("both capacities are set");
        let items =
            quick_cache::sync::Cache::with_options(options, ByBytes, Default::default(), Default::default());
        Self { items, look_ups: (0..threads).map(|_| LookUps::default()).collect() }
    }

    pub fn get<T: Any + Send + Sync>(&self, file: FileId, key: u64, control: &Control) -> Option<Arc<T>> {
        self.get_with(file, key, control, Some)
    }

    /// [`get`](Self::get), which counts as a miss unless `usable` makes something of the item.
    pub fn get_with<T: Any + Send + Sync, R>(
        &self,
        file: FileId,
        key: u64,
        control: &Control,
        usable: impl FnOnce(Arc<T>) -> Option<R>,
    ) -> Option<R> {
        let found = self
            .items
            .get(&(file, key, TypeId::of::<T>()))
            .and_then(|(item, _)| usable(item.downcast().ok()?));
        let LookUps { hits, misses } = &self.look_ups[stripe(self.look_ups.len())];
        let (total, counter) =
            if found.is_some() { (hits, Counter::CacheHits) } else { (misses, Counter::CacheMisses) };
        total.fetch_add(1, Ordering::Relaxed);
        control.count(counter, 1);
        found
    }

    /// Notes that an item was used, which was reached in another way.
    pub fn touch<T: Any>(&self, file: FileId, key: u64) {
        self.items.get(&(file, key, TypeId::of::<T>()));
    }

    pub fn insert<T: Any + Send + Sync>(&self, file: FileId, key: u64, value: T, bytes: usize) -> Arc<T> {
        let value = Arc::new(value);
        self.items.insert((file, key, TypeId::of::<T>()), (value.clone(), bytes as u64));
        value
    }

    pub fn remove<T: Any>(&self, file: FileId, key: u64) {
        self.items.remove(&(file, key, TypeId::of::<T>()));
    }

    /// Racing threads may each load: waiting for one another inside a work-stealing pool could deadlock.
    pub fn get_or_load<T: Any + Send + Sync>(
        &self,
        file: FileId,
        key: u64,
        control: &Control,
        load: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        match self.get(file, key, control) {
            Some(found) => Ok(found),
            None => load().map(|(value, bytes)| self.insert(file, key, value, bytes)),
        }
    }

    pub fn resize(&self, capacity: u64) {
        self.items.set_capacity(capacity);
    }

    pub fn stats(&self) -> CacheStats {
        CacheStats {
            hits: self.look_ups.iter().map(|own| own.hits.load(Ordering::Relaxed)).sum(),
            misses: self.look_ups.iter().map(|own| own.misses.load(Ordering::Relaxed)).sum(),
            entries: self.items.len() as u64,
            bytes: self.items.weight(),
            capacity: self.items.capacity(),
        }
    }
}
