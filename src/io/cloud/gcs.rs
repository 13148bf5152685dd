//! Google Cloud Storage.

use std::sync::Arc;

use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as Key};
use reqsign_google::{
    Credential, FileCredentialProvider, VmMetadataCredentialProvider, WellKnownCredentialProvider,
};

use super::connections::Connections;
use super::failure::denial;
use super::login::{self, ask};
use super::provider::{KeyRole, Provider, Service};
use super::settings::{Config, Settings};
use crate::base::{Error, Result};

/// Each of these says by itself who the user is.
const IDENTITIES: [Key; 4] =
    [Key::BearerToken, Key::ServiceAccountKey, Key::ServiceAccount, Key::ApplicationCredentials];

pub(super) struct Google;

impl Provider for Google {
    fn prefix(&self) -> &'static str {
        "google_"
    }

    fn key(&self, name: &str) -> Option<String> {
        let key = match name {
            "endpoint" => Key::BaseUrl,
            // The second is what Lance's catalogs vend.
            "token" | "google_storage_token" => Key::BearerToken,
            _ => name.parse().ok()?,
        };
        Some(key.as_ref().into())
    }

    fn role(&self, key: &str) -> KeyRole {
        match key.parse() {
            Ok(Key::BearerToken | Key::ServiceAccountKey) => KeyRole::Credential,
            Ok(Key::BaseUrl) => KeyRole::Address,
            Ok(Key::SkipSignature) => KeyRole::Usage,
            _ => KeyRole::Local,
        }
    }

    fn merge(&self, given: Config, mut ambient: Config, _: &Config) -> Result<Config> {
        if IDENTITIES.iter().any(|key| given.has(key)) {
            IDENTITIES.iter().for_each(|key| ambient.remove(key));
        }
        let mut config = given.over(ambient);
        if config.get(Key::BaseUrl).is_some_and(|url| url.starts_with("http://")) {
            config.suggest("allow_http", Some("true"));
        }
        Ok(config)
    }

    fn needs_login(&self, config: &Config) -> bool {
        !config.has_credentials(self)
            && !config.has(Key::ServiceAccount)
            && !config.flag(Key::SkipSignature).unwrap_or(true)
    }

    fn login(&self, settings: &Settings, connections: &Connections) -> Result<Config> {
        let found = default_credentials(settings, connections)?;
        let mut keys = Config::default();
        if let Some(token) = found.as_ref().and_then(Credential::token) {
            keys.set(Key::BearerToken, token.access_token());
            login::set_expiry(&mut keys, token.expires_at());
        } else if let Some(account) = found.as_ref().and_then(Credential::service_account) {
            // object_store signs its own tokens with it, which takes no request.
            let key = serde_json::json!({
                "client_email": account.client_email(),
                "private_key": account.private_key(),
                "private_key_id": account.private_key_id().unwrap_or_default(),
            });
            keys.set(Key::ServiceAccountKey, key.to_string());
        } else {
            return Err(denial(
                "no Google credentials were found; run `gcloud auth application-default login`, or for a public \
                 bucket set the option `skip_signature`",
            ));
        }
        Ok(keys)
    }

    fn connect(&self, url: &str, config: &Config, connections: &Connections) -> Result<Arc<dyn Service>> {
        let mut builder = GoogleCloudStorageBuilder::new()
            .with_client_options(Default::default())
            .with_http_connector(connections.clone())
            .with_retry(connections.retry());
        if config.flag(Key::SkipSignature)? {
            // Else it would read the default credentials, though it needs none.
            builder = builder.with_bearer_token("");
        }
        for (key, value) in config.theirs() {
            builder = match key {
                Key::ServiceAccount if config.has_credentials(self) => builder,
                Key::BaseUrl => builder.with_config(key, value.trim_end_matches('/')),
                _ => builder.with_config(key, value),
            };
        }
        let bucket = url.split_once("://").map_or(url, |(_, bucket)| bucket);
        Ok(Arc::new(builder.with_bucket_name(bucket).build().map_err(Error::invalid)?))
    }
}

/// Google's Application Default Credentials.
fn default_credentials(settings: &Settings, connections: &Connections) -> Result<Option<Credential>> {
    let variables = &settings.variables;
    if let Some(path) = settings.config.get(Key::ApplicationCredentials) {
        return ask(path, FileCredentialProvider::new(path), variables, connections);
    }
    match ask("gcloud's default credentials", WellKnownCredentialProvider::new(), variables, connections)? {
        Some(found) => Ok(Some(found)),
        None => {
            let name = "the instance's account, as no other Google credentials are set up";
            ask(name, VmMetadataCredentialProvider::new(), variables, connections)
        }
    }
}
