//! The settings for one bucket, from the environment, a catalog's server and the caller.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::provider::{KeyRole, Provider};
use crate::base::{Error, Result};
use crate::io::{EXPIRES_AT, Secrets, StorageOptions};

pub(super) const CA_BUNDLE: &str = "ca_bundle";
/// The caller's word that a lifecycle rule erases what a bucket with versioning keeps of deleted files.
pub(super) const NONCURRENT_VERSIONS_EXPIRE: &str = "noncurrent_versions_expire";
pub(super) const RETRY_TIMEOUT: &str = "retry_timeout";
/// The settings that are pilum's own, on every cloud.
const OWN_KEYS: [&str; 4] = [CA_BUNDLE, EXPIRES_AT, NONCURRENT_VERSIONS_EXPIRE, RETRY_TIMEOUT];
const PREFIXES: [&str; 3] = ["aws_", "google_", "azure_"];
/// The variables without a cloud's prefix that logins read.
const LOGIN_VARIABLES: [&str; 5] =
    ["CLOUDSDK_CONFIG", "GCE_METADATA_HOST", "HOME", "IDENTITY_ENDPOINT", "XDG_CONFIG_HOME"];

/// Values by key. They may be credentials, so it has no `Debug`.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Config(pub BTreeMap<String, String>);

impl Config {
    /// `options` under the names that `provider` knows them by. Those of another cloud are passed over, so that one set
    /// can serve a copy between two.
    pub fn parse(provider: &dyn Provider, options: &StorageOptions) -> Result<Self> {
        let mut config = Self::default();
        for (name, value) in options {
            let lower = name.to_ascii_lowercase();
            match key_of(provider, &lower) {
                Some(key) => config.set(key, value),
                None if PREFIXES
                    .iter()
                    .any(|other| *other != provider.prefix() && lower.starts_with(other)) => {}
                None => return Err(Error::invalid(format!("unknown storage option {name:?}"))),
            }
        }
        Ok(config)
    }

    /// An empty value counts as none, as in a shell.
    pub fn get(&self, key: impl AsRef<str>) -> Option<&str> {
        self.0.get(key.as_ref()).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn has(&self, key: impl AsRef<str>) -> bool {
        self.get(key).is_some()
    }

    pub fn set(&mut self, key: impl AsRef<str>, value: impl Into<String>) {
        self.0.insert(key.as_ref().into(), value.into());
    }

    /// Sets `key` unless it has a value.
    pub fn suggest(&mut self, key: impl AsRef<str>, value: Option<&str>) {
        if let Some(value) = value.filter(|_| !self.has(&key)) {
            self.set(key, value);
        }
    }

    pub fn remove(&mut self, key: impl AsRef<str>) {
        self.0.remove(key.as_ref());
    }

    /// These settings, and those of `under` for other keys.
    pub fn over(self, mut under: Self) -> Self {
        under.0.extend(self.0);
        under
    }

    /// The settings that are one of `object_store`'s keys.
    pub fn theirs<Key: std::str::FromStr>(&self) -> impl Iterator<Item = (Key, &str)> {
        self.0.keys().filter_map(|key| Some((key.parse().ok()?, self.get(key)?)))
    }

    pub fn parsed<T>(&self, key: &str, what: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let refusal =
            |text| Error::invalid(format!("the storage option {key:?} must be {what}, not {text:?}"));
        self.get(key).map(|text| parse(text).ok_or_else(|| refusal(text))).transpose()
    }

    pub fn flag_or(&self, key: &str, default: bool) -> Result<bool> {
        let parse = |text: &str| match &*text.to_ascii_lowercase() {
            "true" | "yes" | "y" | "on" | "1" => Some(true),
            "false" | "no" | "n" | "off" | "0" => Some(false),
            _ => None,
        };
        Ok(self.parsed(key, "true or false", parse)?.unwrap_or(default))
    }

    pub fn flag(&self, key: impl AsRef<str>) -> Result<bool> {
        self.flag_or(key.as_ref(), false)
    }

    pub fn duration(&self, key: &str) -> Result<Option<Duration>> {
        /// Longer ones would overflow a deadline.
        const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
        self.parsed(key, "a duration such as 30s", |text| {
            Some(humantime::parse_duration(text).ok()?.min(YEAR))
        })
    }

    /// When the credentials among these settings expire.
    pub fn expiry(&self) -> Result<Option<SystemTime>> {
        let parse =
            |text: &str| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(text.parse().ok()?));
        self.parsed(EXPIRES_AT, "milliseconds since 1970", parse)
    }

    pub fn has_credentials(&self, provider: &dyn Provider) -> bool {
        self.0.keys().any(|key| provider.role(key) == KeyRole::Credential && self.has(key))
    }

    pub fn without_credentials(&self, provider: &dyn Provider) -> Self {
        let mut rest = self.clone();
        rest.0.retain(|key, _| provider.role(key) != KeyRole::Credential && key != EXPIRES_AT);
        rest
    }

    pub fn add_secrets(&self, provider: &dyn Provider, secrets: &mut Secrets) {
        for (key, value) in &self.0 {
            let is_secret = provider.role(key) == KeyRole::Credential
                || ["customer_key", "encryption_key", "session_token"].iter().any(|word| key.contains(word));
            if is_secret { secrets.add(value) } else { secrets.add_from_url(value) }
        }
    }
}

fn key_of(provider: &dyn Provider, name: &str) -> Option<String> {
    let bare = name.strip_prefix(provider.prefix()).unwrap_or(name);
    if OWN_KEYS.contains(&bare) { Some(bare.into()) } else { provider.key(name) }
}

/// The options to take from those that a catalog's server offers for the table at `url`. It may give credentials
/// and say where its store is. What the caller has `given`, or has a callback for, wins.
pub(crate) fn accepted_from_server(
    url: &str,
    mut offered: StorageOptions,
    given: &StorageOptions,
    has_callback: bool,
) -> StorageOptions {
    let provider =
        url.split_once("://").and_then(|(scheme, _)| super::provider_of(&scheme.to_ascii_lowercase()));
    let Some(provider) = provider else { return StorageOptions::new() };
    let key = |name: &str| key_of(provider, &name.to_ascii_lowercase());
    let known = |options: &StorageOptions| {
        Config(options.iter().filter_map(|(name, value)| Some((key(name)?, value.clone()))).collect())
    };
    let given = known(given);
    let is_vended =
        !has_callback && !given.has_credentials(provider) && known(&offered).has_credentials(provider);
    offered.retain(|name, _| {
        let Some(key) = key(name).filter(|key| !given.has(key)) else { return false };
        match provider.role(&key) {
            KeyRole::Credential => is_vended,
            // The user's own token must not go where a server says.
            KeyRole::Address => is_vended || !provider.sends_bearer_tokens(),
            KeyRole::Usage => !(key == "aws_region" && given.has("aws_default_region")),
            KeyRole::Local => is_vended && key == EXPIRES_AT,
        }
    });
    offered
}

/// A bucket and how to reach it.
#[derive(Clone)]
pub(crate) struct Settings {
    pub provider: &'static dyn Provider,
    /// `scheme://bucket`
    pub url: String,
    pub config: Config,
    /// The environment variables that a login reads, as they were when the table was opened.
    pub variables: Config,
}

impl Settings {
    pub fn new(
        provider: &'static dyn Provider,
        url: String,
        options: &StorageOptions,
        has_callback: bool,
    ) -> Result<Self> {
        let prefix = provider.prefix().to_ascii_uppercase();
        let (mut variables, mut ambient) = (Config::default(), Config::default());
        for (name, value) in std::env::vars_os().filter(|(_, value)| !value.is_empty()) {
            let (Some(name), Some(value)) = (name.to_str(), value.to_str()) else { continue };
            if name.starts_with(&prefix) || LOGIN_VARIABLES.contains(&name) {
                variables.set(name, value);
            }
            if name.starts_with(&prefix)
                && let Some(key) = key_of(provider, &name.to_ascii_lowercase())
            {
                ambient.set(key, value);
            }
        }
        if has_callback {
            ambient = ambient.without_credentials(provider);
        }
        let config = provider.merge(Config::parse(provider, options)?, ambient, &variables)?;
        Ok(Self { provider, url, config, variables })
    }
}
