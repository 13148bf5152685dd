//! Opening a table from C, and the resources that tables share.

use std::ffi::c_char;
use std::time::{Duration, SystemTime};

use super::PilumTable;
use super::boundary::{PilumStatus, borrow, free, guard, optional_text, put, put_boxed, text, texts};
use crate::{Context, Error, Result, Table, VersionRef};

/// Threads, a memory budget and caches, which any number of tables and threads may share.
#[derive(Debug)]
pub struct PilumContext(Context);

/// The settings of a context. Zeros and nulls are the defaults.
#[derive(Debug)]
#[repr(C)]
pub struct PilumContextOptions {
    /// Worker threads; by default one for each core.
    pub threads: usize,
    /// The working memory of one operation.
    pub memory_bytes: usize,
    /// The size of the memory cache; by default a quarter of the memory. 1 turns it off.
    pub cache_bytes: u64,
    /// A folder that keeps what is read from object stores between runs, or null for none.
    pub disk_cache_folder: *const c_char,
    /// The size of that cache.
    pub disk_cache_bytes: u64,
}

/// How a context's memory cache is doing.
#[derive(Debug)]
#[repr(C)]
pub struct PilumCacheStats {
    /// Look-ups that it answered.
    pub hits: u64,
    /// Look-ups that it could not answer.
    pub misses: u64,
    /// Items held.
    pub entries: u64,
    /// Bytes held.
    pub bytes: u64,
    /// The most bytes that it will hold.
    pub capacity: u64,
}

/// Which version of a table to open, and how. All zeros is the latest of the main branch.
/// Give at most one of `version`, `tag` and `time_micros`.
#[derive(Debug)]
#[repr(C)]
pub struct PilumOpenOptions {
    /// A branch's name.
    pub branch: *const c_char,
    /// A version's number.
    pub version: u64,
    /// A version's tag.
    pub tag: *const c_char,
    /// The version that was the latest at this time, in microseconds since 1970 UTC.
    pub time_micros: u64,
    /// `storage_option_count` pairs of a storage option's key and value.
    pub storage_options: *const *const c_char,
    /// How many pairs there are.
    pub storage_option_count: usize,
    /// The resources to use, in place of those that the process shares.
    pub context: *const PilumContext,
}

impl PilumOpenOptions {
    const LATEST: Self = Self {
        branch: std::ptr::null(),
        version: 0,
        tag: std::ptr::null(),
        time_micros: 0,
        storage_options: std::ptr::null(),
        storage_option_count: 0,
        context: std::ptr::null(),
    };

    unsafe fn version(&self) -> Result<Option<VersionRef>> {
        // SAFETY: the caller's pointers are null or valid.
        let tag = unsafe { optional_text(self.tag, "tag") }?.map(VersionRef::from);
        let number = (self.version > 0).then_some(VersionRef::Number(self.version));
        let time = SystemTime::UNIX_EPOCH + Duration::from_micros(self.time_micros);
        let time = (self.time_micros > 0).then_some(VersionRef::Time(time));
        let mut given = [number, tag, time].into_iter().flatten();
        match (given.next(), given.next()) {
            (one, None) => Ok(one),
            _ => Err(Error::invalid("give at most one of `version`, `tag` and `time_micros`")),
        }
    }
}

/// Makes a context. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_new_context(
    options: *const PilumContextOptions,
    context: *mut *mut PilumContext,
) -> PilumStatus {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let mut builder = Context::builder();
        if let Some(options) = options.as_ref() {
            if options.threads > 0 {
                builder = builder.threads(options.threads);
            }
            if options.memory_bytes > 0 {
                builder = builder.memory(options.memory_bytes);
            }
            if options.cache_bytes > 0 {
                builder = builder.cache(options.cache_bytes);
            }
            if let Some(folder) = optional_text(options.disk_cache_folder, "disk_cache_folder")? {
                builder = builder.disk_cache(folder, options.disk_cache_bytes);
            }
        }
        put_boxed(context, || builder.build().map(PilumContext))
    })
}

/// Frees a context. Tables that were opened with it stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_free_context(context: *mut PilumContext) {
    // SAFETY: it is null or from `pilum_new_context`, and is not used again.
    unsafe { free(context) }
}

/// Gives the figures of a context's cache, or if `context` is null, of the one that the process shares.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_cache_stats(
    context: *const PilumContext,
    stats: *mut PilumCacheStats,
) -> PilumStatus {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let context = context.as_ref().map_or_else(Context::default, |context| context.0.clone());
        let crate::CacheStats { hits, misses, entries, bytes, capacity } = context.cache_stats();
        put(stats, || Ok(PilumCacheStats { hits, misses, entries, bytes, capacity }))
    })
}

/// Opens the table at a path or URL, at `version`, or the latest if that is 0. `options` holds
/// `option_count` pairs of a storage option's key and value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_open(
    location: *const c_char,
    version: u64,
    options: *const *const c_char,
    option_count: usize,
    table: *mut *mut PilumTable,
) -> PilumStatus {
    let options = PilumOpenOptions {
        version,
        storage_options: options,
        storage_option_count: option_count,
        ..PilumOpenOptions::LATEST
    };
    // SAFETY: the caller's pointers are null or valid.
    unsafe { pilum_open_with(location, &options, table) }
}

/// Opens a table on a branch, by tag or time, or with a context. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_open_with(
    location: *const c_char,
    options: *const PilumOpenOptions,
    table: *mut *mut PilumTable,
) -> PilumStatus {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let options = options.as_ref().unwrap_or(&PilumOpenOptions::LATEST);
        let settings =
            texts(options.storage_options, options.storage_option_count.saturating_mul(2), "options")?;
        let mut opening = Table::at(text(location, "location")?)
            .storage_options(settings.chunks(2).map(|pair| (&pair[0], &pair[1])));
        if let Some(branch) = optional_text(options.branch, "branch")? {
            opening = opening.branch(branch);
        }
        if let Some(version) = options.version()? {
            opening = opening.version(version);
        }
        if !options.context.is_null() {
            opening = opening.context(borrow(options.context, "context")?.0.clone());
        }
        put_boxed(table, || opening.open().map(PilumTable))
    })
}

/// Frees a table. Streams that came from it stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_close(table: *mut PilumTable) {
    // SAFETY: it is null or from this library, and is not used again.
    unsafe { free(table) }
}
