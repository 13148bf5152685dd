//! Storage under a prefix of a bucket, on S3, Google Cloud Storage or Azure Blob Storage.

#[cfg(feature = "azure")]
mod azure;
mod client;
mod connections;
mod create;
mod delete;
mod failure;
#[cfg(feature = "gcs")]
mod gcs;
mod listing;
mod login;
mod provider;
mod reactor;
#[cfg(feature = "s3")]
mod s3;
mod settings;
mod transport;
mod upload;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::list::PaginatedListOptions;
use object_store::path::Path;
use object_store::{GetOptions, ListResult, ObjectStoreExt, PutPayload};

use self::client::{Bucket, Client};
pub(super) use self::provider::Provider;
use self::provider::Service;
use self::settings::Settings;
pub(crate) use self::settings::accepted_from_server;
use self::upload::Upload;
use super::{Credentials, Entry, ReadFile, ReadRequest, Storage, StorageOptions, WriteFile, temporary_name};
use crate::base::{Error, Result};

/// Reads in flight for one batch.
const IN_FLIGHT: usize = 64;
const KEYS_IN_A_PAGE: usize = 1000;
const TRUNCATED: &str = "truncated: it is shorter than its table says";

/// The cloud that a URL's scheme names, if this build has it.
pub(super) fn provider_of(scheme: &str) -> Option<&'static dyn Provider> {
    match scheme {
        #[cfg(feature = "s3")]
        "s3" => Some(&s3::Amazon),
        #[cfg(feature = "gcs")]
        "gs" => Some(&gcs::Google),
        #[cfg(feature = "azure")]
        "az" | "abfs" | "abfss" => Some(&azure::Microsoft),
        _ => None,
    }
}

#[derive(Clone)]
pub(super) struct CloudStorage {
    bucket: Arc<Bucket>,
    url: String,
    /// Empty, or ends with a slash.
    prefix: String,
}

/// One key of the bucket.
#[derive(Clone)]
struct Object {
    bucket: Arc<Bucket>,
    key: Path,
    url: String,
}

impl Object {
    /// Makes one request about this key, and waits for it.
    fn request<T, Reply>(&self, request: impl Fn(Arc<dyn Service>, Path) -> Reply) -> Result<T>
    where
        Reply: Future<Output = object_store::Result<T>>,
    {
        let client = self.bucket.client()?;
        self.wait(client.send(|service| request(service, self.key.clone())))
    }

    fn wait<T>(&self, reply: impl Future<Output = Result<T>>) -> Result<T> {
        reactor::wait(reply).map_err(|error| error.at_path(&self.url))
    }

    fn put(&self, bytes: Vec<u8>) -> Result<Option<String>> {
        let payload = &PutPayload::from(bytes);
        self.request(|service, key| async move { Ok(service.put(&key, payload.clone()).await?.version) })
    }

    fn size(&self) -> Result<u64> {
        self.request(|service, key| async move { Ok(service.head(&key).await?.size) })
    }
}

impl CloudStorage {
    /// `place` is `bucket/prefix`, taken literally: `%20` is those three characters.
    pub fn new(
        provider: &'static dyn Provider,
        scheme: &str,
        place: &str,
        options: &StorageOptions,
        credentials: Option<&Credentials>,
    ) -> Result<Self> {
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        if !provider.is_bucket(bucket) {
            return Err(Error::invalid(format!(
                "such a URL is {scheme}://bucket/prefix; credentials go in the storage options"
            )));
        }
        let root = format!("{scheme}://{bucket}");
        let prefix = Path::parse(prefix).map_err(|error| Error::invalid(error).at(&root))?;
        let prefix = if prefix.as_ref().is_empty() { String::new() } else { format!("{prefix}/") };
        let url = format!("{root}/{prefix}").trim_end_matches('/').to_owned();
        let settings = Settings::new(provider, root, options, credentials.is_some())?;
        Ok(Self { bucket: Arc::new(Bucket::new(settings, credentials.cloned())), url, prefix })
    }

    fn object(&self, path: &str) -> Result<Object> {
        let url = format!("{}/{path}", self.url);
        let key = Path::parse(format!("{}{path}", self.prefix))
            .map_err(|error| Error::invalid(error).at_path(&url))?;
        Ok(Object { bucket: self.bucket.clone(), key, url })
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
            let (prefix, asked) = (&prefix, &options);
            let page = self.object(dir)?.request(|service, _| async move {
                service.list_paginated(Some(prefix), asked.clone()).await
            })?;
            options.page_token = page.page_token.filter(|token| !token.is_empty());
            options.max_keys = Some(KEYS_IN_A_PAGE);
            if !visit(page.result) || options.page_token.is_none() {
                return Ok(());
            }
        }
    }
}

impl fmt::Debug for CloudStorage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}

fn or_missing<T>(missing: T, outcome: Result<T>) -> Result<T> {
    outcome.or_else(|error| if matches!(error, Error::NotFound(_)) { Ok(missing) } else { Err(error) })
}

impl Storage for CloudStorage {
    fn location(&self) -> String {
        self.url.clone()
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn open(&self, path: &str, len: Option<u64>) -> Result<Box<dyn ReadFile>> {
        let object = self.object(path)?;
        Ok(Box::new(CloudFile { size: len.map_or_else(|| object.size(), Ok)?, object }))
    }

    fn read(&self, path: &str) -> Result<Bytes> {
        self.object(path)?.request(|service, key| async move { service.get(&key).await?.bytes().await })
    }

    fn exists(&self, path: &str) -> Result<bool> {
        or_missing(false, self.object(path)?.size().map(|_| true))
    }

    fn create(&self, path: &str) -> Result<Box<dyn WriteFile>> {
        // A store that could not commit the file is refused before any of it is sent.
        self.condition()?;
        Ok(Box::new(Upload::new(self.object(path)?)))
    }

    /// An upload takes its key only once it is finished.
    fn create_again(&self, path: &str) -> Result<Box<dyn WriteFile>> {
        self.create(path)
    }

    fn put_if_absent(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.condition()?.put(&self.object(path)?, bytes)
    }

    fn replace(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.object(path)?.put(bytes.to_vec()).map(drop)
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
        self.delete_batch(&[path.into()])
    }

    fn batch_size(&self) -> usize {
        KEYS_IN_A_PAGE
    }

    fn delete_batch(&self, paths: &[String]) -> Result<()> {
        self.delete_keys(paths.iter().map(|path| Ok(self.object(path)?.key)).collect::<Result<_>>()?)
    }

    /// Found by trial, as asking for a bucket's settings takes a permission that writers seldom have.
    fn retains_deleted(&self, path: &str) -> Result<bool> {
        if self.bucket.settings.config.flag(settings::NONCURRENT_VERSIONS_EXPIRE)? {
            return Ok(false);
        }
        let has_id = |version: Option<String>| version.filter(|version| version != "null");
        let probe = temporary_name()?;
        let version = self.object(&probe)?.put(vec![0])?;
        self.delete(&probe)?;
        let Some(version) = has_id(version) else {
            // Once versioning is suspended, only the objects from before have ids, and only they are kept.
            let head = self
                .object(path)?
                .request(|service, key| async move { Ok(service.head(&key).await?.version) });
            return Ok(has_id(or_missing(None, head)?).is_some());
        };
        let options = &GetOptions::new().with_version(Some(version));
        let get = self
            .object(&probe)?
            .request(|service, key| async move { service.get_opts(&key, options.clone()).await.map(drop) });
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

    fn delete_folder(&self, name: &str) -> Result<()> {
        self.delete_keys(self.object(name)?.request(|service, folder| {
            service.list(Some(&folder)).map_ok(|object| object.location).try_collect()
        })?)
    }
}

struct CloudFile {
    object: Object,
    size: u64,
}

impl CloudFile {
    /// Each piece goes to its place as it arrives, while it is still in the processor's cache.
    async fn fill(&self, client: &Arc<Client>, request: &mut ReadRequest<'_>) -> Result<()> {
        let (key, options) = (&self.object.key, &GetOptions::new().with_range(Some(request.range())));
        let reply = client.send(|service| async move { service.get_opts(key, options.clone()).await });
        let mut pieces = reply.await?.into_stream();
        let mut rest = &mut *request.buffer;
        while let Some(piece) = pieces.next().await {
            let piece = piece.map_err(|error| client.translate(&error))?;
            let place = rest.split_off_mut(..piece.len());
            place.ok_or_else(|| Error::io("the store sent more than was asked for"))?.copy_from_slice(&piece);
        }
        if rest.is_empty() { Ok(()) } else { Err(Error::corrupt(TRUNCATED)) }
    }
}

impl ReadFile for CloudFile {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&self, requests: &mut [ReadRequest<'_>]) -> Result<()> {
        let client = self.object.bucket.client()?;
        let requests = stream::iter(requests.iter_mut().filter(|request| !request.buffer.is_empty())).map(Ok);
        self.object.wait(requests.try_for_each_concurrent(IN_FLIGHT, |request| self.fill(client, request)))
    }
}
