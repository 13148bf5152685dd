//! From a path or a URL to its storage.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Credentials, LocalStorage, Storage};
use crate::base::{Error, Result};

/// Settings for an object store, under the `object_store` crate's keys, such as `aws_endpoint`.
pub type StorageOptions = BTreeMap<String, String>;

/// `path` with the home folder in place of a leading `~`, as a shell reads it.
fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

/// The storage at a path, or at a `file://`, `s3://`, `gs://` or `az://` URL.
pub fn storage_at(location: impl AsRef<Path>, options: &StorageOptions) -> Result<Arc<dyn Storage>> {
    storage_with(location.as_ref(), options, None)
}

#[cfg_attr(not(feature = "cloud"), expect(unused_variables, reason = "only object stores have options"))]
pub(crate) fn storage_with(
    location: &Path,
    options: &StorageOptions,
    credentials: Option<&Credentials>,
) -> Result<Arc<dyn Storage>> {
    let is_scheme =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    let url =
        location.to_str().and_then(|text| text.split_once("://")).filter(|(scheme, _)| is_scheme(scheme));
    let Some((scheme, rest)) = url else {
        return Ok(Arc::new(LocalStorage::new(expand_home(location))?));
    };
    let scheme = scheme.to_ascii_lowercase();
    #[cfg(feature = "cloud")]
    if let Some(provider) = super::cloud::provider_of(&scheme) {
        return Ok(Arc::new(super::cloud::CloudStorage::new(provider, &scheme, rest, options, credentials)?));
    }
    let needs = |feature| Err(Error::unsupported(format!("{scheme}:// needs pilum's `{feature}` feature")));
    match scheme.as_str() {
        "file" => {
            let path = rest.strip_prefix("localhost").unwrap_or(rest);
            if !path.starts_with('/') {
                return Err(Error::invalid("a file URL needs an absolute path: file:///path")
                    .at_path(location.display()));
            }
            let path: Vec<u8> = percent_encoding::percent_decode_str(path).collect();
            Ok(Arc::new(LocalStorage::new(OsStr::from_bytes(&path))?))
        }
        "s3" => needs("s3"),
        "gs" => needs("gcs"),
        "az" | "abfs" | "abfss" => needs("azure"),
        _ => Err(Error::unsupported(format!(
            "unknown scheme {scheme}://; use a path, file://, s3://, gs:// or az://"
        ))),
    }
}
