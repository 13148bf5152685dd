//! What differs between clouds: the names of settings, logging in, and `object_store`'s builder.

use std::sync::Arc;

use object_store::ObjectStore;
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;

use super::connections::Connections;
use super::settings::{Config, Settings};
use crate::base::Result;

/// A bucket as `object_store` serves it.
pub(crate) trait Service: ObjectStore + PaginatedListStore + MultipartStore {}

impl<S: ObjectStore + PaginatedListStore + MultipartStore> Service for S {}

/// What a setting is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyRole {
    /// A credential itself.
    Credential,
    /// Where the store is.
    Address,
    /// How to use the bucket, which a catalog's server may know too.
    Usage,
    /// Anything else. A server has no say in it, lest it name a local file to be sent as a token.
    Local,
}

pub(crate) trait Provider: Sync {
    /// What its environment variables start with, in lower case.
    fn prefix(&self) -> &'static str;

    /// Whether this can be the part of a URL before the first slash.
    fn is_bucket(&self, name: &str) -> bool {
        is_host(name)
    }

    /// The one name that a setting goes by, of its several in lower case.
    fn key(&self, name: &str) -> Option<String>;

    fn role(&self, key: &str) -> KeyRole;

    /// Whether a request holds all that it takes to act as its sender, as opposed to a signature.
    fn sends_bearer_tokens(&self) -> bool {
        true
    }

    /// Merges the caller's settings over those that the environment has for the same keys.
    fn merge(&self, given: Config, ambient: Config, variables: &Config) -> Result<Config>;

    /// Whether [`login`](Self::login) is needed, as the settings do not say all.
    fn needs_login(&self, config: &Config) -> bool;

    /// Finds the user's credentials, as settings, with any expiry. It may block.
    fn login(&self, settings: &Settings, connections: &Connections) -> Result<Config>;

    fn connect(&self, url: &str, config: &Config, connections: &Connections) -> Result<Arc<dyn Service>>;
}

pub(super) fn is_host(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}
