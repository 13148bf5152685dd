//! Storage under a prefix of a bucket, on S3 or a compatible store.

mod client;
mod create;
mod settings;
mod upload;

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use futures_util::{StreamExt, TryStreamExt};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{GetOptions, ListResult, ObjectStore, ObjectStoreExt};

use self::settings::Settings;
pub(crate) use self::settings::accepts_from_server;
use self::upload::Upload;
use super::{Entry, ReadFile, ReadRequest, Storage, StorageOptions, WriteFile, temporary_name};
use crate::base::{Error, Result};

/// Reads in flight for one batch.
const IN_FLIGHT: usize = 64;
const KEYS_IN_A_PAGE: usize = 1000;
const TRUNCATED: &str = "truncated: it is shorter than its table says";

#[derive(Clone)]
pub(super) struct S3Storage {
    settings: Arc<Settings>,
    url: String,
    /// Empty, or ends with a slash.
    prefix: String,
}

/// One key of the bucket.
#[derive(Clone)]
struct Object {
    settings: Arc<Settings>,
    key: Path,
    url: String,
}

impl Object {
    /// Makes one request about this key, and waits for it.
    fn request<T: Send + 'static, Request>(
        &self,
        request: impl FnOnce(object_store::aws::AmazonS3, Path) -> Request,
    ) -> Result<T>
    where
        Request: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let reply = self.settings.client()?.send(|store| request(store, self.key.clone()));
        reply.wait().map_err(|error| error.at_path(&self.url))
    }

    fn put(&self, bytes: Vec<u8>) -> Result<()> {
        self.request(|store, key| async move { store.put(&key, bytes.into()).await.map(drop) })
    }

    fn size(&self) -> Result<u64> {
        self.request(|store, key| async move { Ok(store.head(&key).await?.size) })
    }
}

impl S3Storage {
    /// `place` is `bucket/prefix`, taken literally: `%20` is those three characters.
    pub fn new(place: &str, options: &StorageOptions) -> Result<Self> {
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
            return Err(Error::invalid(
                "an S3 URL is s3://bucket/prefix; credentials go in the storage options",
            ));
        }
        let prefix =
            Path::parse(prefix).map_err(|error| Error::invalid(error).at(format!("s3://{bucket}")))?;
        let prefix = if prefix.as_ref().is_empty() { String::new() } else { format!("{prefix}/") };
        let url = format!("s3://{bucket}/{prefix}").trim_end_matches('/').to_owned();
        Ok(Self { settings: Arc::new(Settings::new(bucket, options)?), url, prefix })
    }

    fn object(&self, path: &str) -> Result<Object> {
        let url = format!("{}/{path}", self.url);
        let key = Path::parse(format!("{}{path}", self.prefix))
            .map_err(|error| Error::invalid(error).at_path(&url))?;
        Ok(Object { settings: self.settings.clone(), key, url })
    }

    /// Calls `visit` with each page of a folder's listing, until it returns false. The first has `keys`.
    fn pages(&self, dir: &str, keys: usize, mut visit: impl FnMut(ListResult) -> bool) -> Result<()> {
        let prefix = if dir.is_empty() { self.prefix.clone() } else { format!("{}{dir}/", self.prefix) };
        let mut options = PaginatedListOptions {
            delimiter: Some("/".into()),
            max_keys: Some(keys.clamp(1, KEYS_IN_A_PAGE)),
            ..PaginatedListOptions::default()
        };
        loop {
            let prefix = prefix.clone();
            let request = options.clone();
            let list = |store: object_store::aws::AmazonS3, _| async move {
                store.list_paginated(Some(&prefix), request).await
            };
            let page = self.object(dir)?.request(list)?;
            options.page_token = page.page_token;
            options.max_keys = Some(KEYS_IN_A_PAGE);
            if !visit(page.result) || options.page_token.is_none() {
                return Ok(());
            }
        }
    }
}

impl fmt::Debug for S3Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}

fn or_missing<T>(missing: T, outcome: Result<T>) -> Result<T> {
    outcome.or_else(|error| if matches!(error, Error::NotFound(_)) { Ok(missing) } else { Err(error) })
}

impl Storage for S3Storage {
    fn location(&self) -> String {
        self.url.clone()
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn open(&self, path: &str, len: Option<u64>) -> Result<Box<dyn ReadFile>> {
        let object = self.object(path)?;
        Ok(Box::new(S3File { size: len.map_or_else(|| object.size(), Ok)?, object }))
    }

    fn read(&self, path: &str) -> Result<Bytes> {
        self.object(path)?.request(|store, key| async move { store.get(&key).await?.bytes().await })
    }

    fn exists(&self, path: &str) -> Result<bool> {
        or_missing(false, self.object(path)?.size().map(|_| true))
    }

    fn create(&self, path: &str) -> Result<Box<dyn WriteFile>> {
        // A store that could not commit the file is refused before any of it is sent.
        self.creator()?;
        Ok(Box::new(Upload::new(self.object(path)?)))
    }

    /// An upload takes its key only once it is finished.
    fn create_again(&self, path: &str) -> Result<Box<dyn WriteFile>> {
        self.create(path)
    }

    fn put_if_absent(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.creator()?.put(&self.object(path)?, bytes)
    }

    fn replace(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.object(path)?.put(bytes.to_vec())
    }

    fn sync_dir(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn list(&self, dir: &str, limit: usize) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        self.pages(dir, limit, |page| {
            entries.extend(page.objects.iter().filter_map(|object| {
                let name = object.location.filename()?.into();
                let modified = object.last_modified.into();
                Some(Entry { name, len: object.size, modified })
            }));
            // Some stores, such as S3's directory buckets, list in no order.
            entries.len() < limit || !entries.is_sorted_by(|a, b| a.name <= b.name)
        })?;
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        entries.truncate(limit);
        Ok(entries)
    }

    fn delete(&self, path: &str) -> Result<()> {
        or_missing((), self.object(path)?.request(|store, key| async move { store.delete(&key).await }))
    }

    /// Found by trial, as asking for a bucket's settings takes a permission that writers seldom have.
    fn retains_deleted(&self, path: &str) -> Result<bool> {
        if self.settings.expires_noncurrent_versions {
            return Ok(false);
        }
        let has_id = |version: Option<String>| version.filter(|version| version != "null");
        let probe = temporary_name()?;
        let put = self
            .object(&probe)?
            .request(|store, key| async move { store.put(&key, vec![0].into()).await })?;
        self.delete(&probe)?;
        let Some(version) = has_id(put.version) else {
            // Once versioning is suspended, only the objects from before have ids, and only they are kept.
            let head =
                self.object(path)?.request(|store, key| async move { Ok(store.head(&key).await?.version) });
            return Ok(has_id(or_missing(None, head)?).is_some());
        };
        let options = GetOptions::new().with_version(Some(version));
        let get = self
            .object(&probe)?
            .request(|store, key| async move { store.get_opts(&key, options).await.map(drop) });
        // A writer may be forbidden to read old versions, which others still can.
        Ok(!matches!(get, Err(Error::NotFound(_) | Error::Unsupported(_))))
    }

    fn folders(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        self.pages("", KEYS_IN_A_PAGE, |page| {
            names.extend(
                page.common_prefixes.iter().filter_map(|folder| folder.filename().map(str::to_owned)),
            );
            true
        })?;
        Ok(names)
    }

    /// Keys go in descending order. So a table loses its old roots, then its newest, then its files, and
    /// one that is half deleted is whole or absent.
    fn delete_folder(&self, name: &str) -> Result<()> {
        self.object(name)?.request(|store, folder| async move {
            let mut keys: Vec<_> =
                store.list(Some(&folder)).map_ok(|object| object.location).try_collect().await?;
            keys.sort_unstable_by(|a, b| b.cmp(a));
            for batch in keys.chunks(KEYS_IN_A_PAGE) {
                let batch = futures_util::stream::iter(batch.to_vec()).map(Ok).boxed();
                store.delete_stream(batch).try_for_each(async |_| Ok(())).await?;
            }
            Ok(())
        })
    }
}

struct S3File {
    object: Object,
    size: u64,
}

impl ReadFile for S3File {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&self, requests: &mut [ReadRequest<'_>]) -> Result<()> {
        let client = self.object.settings.client()?;
        let mut waiting = requests.iter_mut();
        let mut sent = VecDeque::new();
        loop {
            sent.extend(waiting.by_ref().take(IN_FLIGHT - sent.len()).map(|request| {
                let key = self.object.key.clone();
                let options = GetOptions::new().with_range(Some(request.range()));
                // The pieces stay as they arrive, since joining them would be one more copy.
                let get = |store: object_store::aws::AmazonS3| async move {
                    store.get_opts(&key, options).await?.into_stream().try_collect::<Vec<_>>().await
                };
                (&mut request.buffer[..], client.send(get))
            }));
            let Some((mut buffer, reply)) = sent.pop_front() else { return Ok(()) };
            let pieces = reply.wait().map_err(|error| error.at_path(&self.object.url))?;
            if pieces.iter().map(Bytes::len).sum::<usize>() != buffer.len() {
                return Err(Error::corrupt(TRUNCATED).at_path(&self.object.url));
            }
            pieces.iter().for_each(|piece| buffer.put_slice(piece));
        }
    }
}
