//! Azure Blob Storage. `object_store` logs in there by itself.

use std::path::Path;
use std::sync::Arc;

use object_store::azure::{AzureConfigKey as Key, MicrosoftAzureBuilder};

use super::connections::Connections;
use super::provider::{KeyRole, Provider, Service, is_host};
use super::settings::{Config, Settings};
use crate::base::{Error, Result};

const CONNECTION_STRING: &str = "azure_storage_connection_string";
/// Each of these chooses a way to log in.
const METHODS: [Key; 8] = [
    Key::AccessKey,
    Key::SasKey,
    Key::Token,
    Key::ClientSecret,
    Key::FederatedTokenFile,
    Key::UseAzureCli,
    Key::CredentialType,
    Key::MsiEndpoint,
];

pub(super) struct Microsoft;

/// `config` with the fields of its connection string as settings, under any that it has already.
fn expanded(mut config: Config) -> Result<Config> {
    let Some(text) = config.0.remove(CONNECTION_STRING) else { return Ok(config) };
    let mut fields = Config::default();
    for field in text.split(';').map(str::trim).filter(|field| !field.is_empty()) {
        let refusal = || Error::invalid("a connection string is Name=value pairs, with semicolons between");
        let (name, value) = field.split_once('=').ok_or_else(refusal)?;
        fields.set(name.to_ascii_lowercase(), value);
    }
    config.suggest(Key::AccountName, fields.get("accountname"));
    config.suggest(Key::AccessKey, fields.get("accountkey"));
    config.suggest(Key::SasKey, fields.get("sharedaccesssignature"));
    config.suggest(Key::UseEmulator, fields.get("usedevelopmentstorage"));
    config.suggest(Key::Endpoint, fields.get("blobendpoint"));
    if let (Some(account), Some(suffix)) = (fields.get("accountname"), fields.get("endpointsuffix")) {
        config.suggest(Key::Endpoint, Some(&format!("https://{account}.blob.{suffix}")));
    }
    // With a signature, the portal gives only the account's address.
    let host = fields.get("blobendpoint").and_then(|url| url.split_once("://")?.1.split_once(".blob."));
    config.suggest(Key::AccountName, host.map(|(account, _)| account));
    Ok(config)
}

/// Whether `az login` has left an account.
fn has_cli_login(variables: &Config) -> bool {
    let in_home = || Some(Path::new(variables.get("HOME")?).join(".azure"));
    let folder = variables.get("AZURE_CONFIG_DIR").map(Into::into).or_else(in_home);
    let text = folder.and_then(|folder| std::fs::read_to_string(folder.join("azureProfile.json")).ok());
    let profile =
        serde_json::from_str::<serde_json::Value>(text.unwrap_or_default().trim_start_matches('\u{feff}'));
    profile.is_ok_and(|profile| profile["subscriptions"].get(0).is_some())
}

impl Provider for Microsoft {
    fn prefix(&self) -> &'static str {
        "azure_"
    }

    /// A container, or `container@account.dfs.core.windows.net`.
    fn is_bucket(&self, name: &str) -> bool {
        name.splitn(2, '@').all(is_host)
    }

    fn key(&self, name: &str) -> Option<String> {
        let key = match name {
            "connection_string" | CONNECTION_STRING => return Some(CONNECTION_STRING.into()),
            // The `az` command's names.
            "azure_storage_account" => Key::AccountName,
            "azure_storage_key" => Key::AccessKey,
            _ => name.parse().ok()?,
        };
        Some(key.as_ref().into())
    }

    fn role(&self, key: &str) -> KeyRole {
        match key.parse() {
            Ok(Key::AccessKey | Key::SasKey | Key::Token | Key::ClientSecret) => KeyRole::Credential,
            Ok(Key::AccountName | Key::Endpoint) => KeyRole::Address,
            Ok(Key::SkipSignature) => KeyRole::Usage,
            _ if key == CONNECTION_STRING => KeyRole::Credential,
            _ => KeyRole::Local,
        }
    }

    fn merge(&self, given: Config, ambient: Config, variables: &Config) -> Result<Config> {
        let given = expanded(given)?;
        let mut ambient = expanded(ambient)?;
        ambient.suggest(Key::MsiEndpoint, variables.get("IDENTITY_ENDPOINT"));
        if METHODS.iter().any(|key| given.has(key)) {
            METHODS.iter().for_each(|key| ambient.remove(key));
        }
        // An address belongs to its own account.
        if given.has(Key::AccountName)
            && ambient.has(Key::AccountName)
            && given.get(Key::AccountName) != ambient.get(Key::AccountName)
        {
            ambient.remove(Key::Endpoint);
        }
        let mut config = given.over(ambient);
        if !METHODS.iter().any(|key| config.has(key)) && has_cli_login(variables) {
            config.set(Key::UseAzureCli, "true");
        }
        if config.get(Key::Endpoint).is_some_and(|url| url.starts_with("http://"))
            || config.flag(Key::UseEmulator)?
        {
            config.suggest("allow_http", Some("true"));
        }
        if config.get(Key::AccountName).is_some_and(|name| !is_host(name)) {
            return Err(Error::invalid("an Azure account's name has only letters and digits"));
        }
        Ok(config)
    }

    fn needs_login(&self, _: &Config) -> bool {
        false
    }

    fn login(&self, _: &Settings, _: &Connections) -> Result<Config> {
        Ok(Config::default())
    }

    fn connect(&self, url: &str, config: &Config, connections: &Connections) -> Result<Arc<dyn Service>> {
        let config = expanded(config.clone())?;
        let builder = MicrosoftAzureBuilder::new()
            .with_http_connector(connections.clone())
            .with_retry(connections.retry());
        let builder = config.theirs().fold(builder, |builder, (key, value)| builder.with_config(key, value));
        Ok(Arc::new(builder.with_url(url).build().map_err(Error::invalid)?))
    }
}
