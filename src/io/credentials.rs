//! A caller's own source of credentials for an object store.

use std::fmt;
use std::sync::Arc;

use super::StorageOptions;
use crate::base::Result;

/// The storage option that says when the credentials beside it expire, as the Lance Namespace protocol names it.
pub(crate) const EXPIRES_AT: &str = "expires_at_millis";

/// A callback that gives credentials for an object store, as storage options.
///
/// It is called before the first request, unless the storage options hold credentials to start with. If it gives
/// `expires_at_millis` too, in milliseconds since 1970, it is called again well before then. It is also called again
/// if the store refuses what it gave. It runs on a thread of its own, and may block.
///
/// ```
/// # fn vault() -> (String, String, u64) { Default::default() }
/// use pilum::{Credentials, Table};
///
/// let credentials = Credentials::from_fn(|| {
///     let (id, secret, expiry) = vault();
///     Ok([("access_key_id", id), ("secret_access_key", secret), ("expires_at_millis", expiry.to_string())])
/// });
/// let options = Table::at("s3://tables/scenes").credentials(credentials);
/// ```
#[derive(Clone)]
pub struct Credentials(Arc<dyn Fn() -> Result<StorageOptions> + Send + Sync>);

impl Credentials {
    /// Credentials that `fetch` gives.
    pub fn from_fn<Options, K, V>(fetch: impl Fn() -> Result<Options> + Send + Sync + 'static) -> Self
    where
        Options: IntoIterator<Item = (K, V)>,
        K: Into<String>,
        V: Into<String>,
    {
        Self(Arc::new(move || {
            Ok(fetch()?.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
        }))
    }

    /// Calls the callback.
    pub fn fetch(&self) -> Result<StorageOptions> {
        (self.0)()
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}
