//! Amazon S3 and the stores that speak its protocol.

use std::sync::Arc;

use futures_util::FutureExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use reqsign_aws_core::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, DefaultCredentialProvider,
    ECSCredentialProvider, IMDSv2CredentialProvider, ProcessCredentialProvider, Profile,
    ProfileCredentialProvider, SSOCredentialProvider, SharedConfig,
};

use super::connections::Connections;
use super::failure::{denial, with_causes};
use super::login::{self, ask};
use super::provider::{KeyRole, Provider, Service};
use super::settings::{CA_BUNDLE, Config, Settings};
use crate::base::{Error, Result};

const PROFILE: &str = "aws_profile";
const KEYS: [Key; 3] = [Key::AccessKeyId, Key::SecretAccessKey, Key::Token];
/// A profile with one of these settings says who the user is.
const IDENTIFYING: [&str; 5] =
    ["role_arn", "aws_access_key_id", "sso_session", "sso_start_url", "credential_process"];

pub(super) struct Amazon;

/// The profile that `config` names, or the default one, which may be empty.
fn profile_of(config: &Config, variables: &Config) -> Result<Profile> {
    let name = config.get(PROFILE).unwrap_or("default");
    let loaded = SharedConfig::new().with_profile(name).load(&login::offline(variables)).now_or_never();
    let loaded = loaded.expect("files are read at once");
    loaded.map_err(|error| {
        Error::invalid(format!("cannot read the AWS profile {name:?}: {}", with_causes(&error)))
    })
}

fn identifies(profile: &Profile) -> bool {
    IDENTIFYING.iter().any(|key| profile.get(key).is_some())
}

impl Provider for Amazon {
    fn prefix(&self) -> &'static str {
        "aws_"
    }

    fn key(&self, name: &str) -> Option<String> {
        match name {
            "profile" | PROFILE => Some(PROFILE.into()),
            _ => name.parse::<Key>().ok().map(|key| key.as_ref().into()),
        }
    }

    fn role(&self, key: &str) -> KeyRole {
        match key.parse() {
            Ok(Key::AccessKeyId | Key::SecretAccessKey | Key::Token) => KeyRole::Credential,
            Ok(Key::Endpoint | Key::VirtualHostedStyleRequest | Key::S3Express) => KeyRole::Address,
            Ok(
                Key::Region
                | Key::DefaultRegion
                | Key::SkipSignature
                | Key::RequestPayer
                | Key::Encryption(_),
            ) => KeyRole::Usage,
            _ => KeyRole::Local,
        }
    }

    fn sends_bearer_tokens(&self) -> bool {
        false
    }

    fn merge(&self, given: Config, mut ambient: Config, variables: &Config) -> Result<Config> {
        if given.has(PROFILE) {
            KEYS.iter().for_each(|key| ambient.remove(key));
        }
        // A token belongs to its own keys.
        let replaced = [
            (Key::AccessKeyId, Key::Token),
            (Key::Endpoint, Key::S3Endpoint),
            (Key::DefaultRegion, Key::Region),
        ];
        replaced.iter().filter(|(by, _)| given.has(by)).for_each(|(_, key)| ambient.remove(key));
        let mut config = given.over(ambient);
        if let Some(region) = config.get(Key::DefaultRegion).map(str::to_owned) {
            config.suggest(Key::Region, Some(&region));
        }
        if config.has(PROFILE) || self.needs_login(&config) {
            let profile = profile_of(&config, variables)?;
            config.suggest(Key::Region, profile.get("region"));
            config.suggest(Key::Endpoint, profile.get("endpoint_url"));
            config.suggest(CA_BUNDLE, profile.get(CA_BUNDLE));
        }
        if [Key::Endpoint, Key::S3Endpoint]
            .iter()
            .filter_map(|key| config.get(key))
            .any(|url| url.starts_with("http://"))
        {
            config.suggest("allow_http", Some("true"));
        }
        Ok(config)
    }

    fn needs_login(&self, config: &Config) -> bool {
        !config.has(Key::AccessKeyId)
            && !config.has(Key::SecretAccessKey)
            && !config.flag(Key::SkipSignature).unwrap_or(true)
    }

    fn login(&self, settings: &Settings, connections: &Connections) -> Result<Config> {
        let Some(found) = find_keys(settings, connections)? else {
            return Err(denial(
                "no AWS credentials were found in the storage options, the environment, a profile or an instance's \
                 metadata; for a public bucket, set the option `skip_signature`",
            ));
        };
        let mut keys = Config::default();
        keys.set(Key::AccessKeyId, found.access_key_id);
        keys.set(Key::SecretAccessKey, found.secret_access_key);
        keys.suggest(Key::Token, found.session_token.as_deref());
        login::set_expiry(&mut keys, found.expires_in);
        Ok(keys)
    }

    fn connect(&self, url: &str, config: &Config, connections: &Connections) -> Result<Arc<dyn Service>> {
        let builder =
            AmazonS3Builder::new().with_http_connector(connections.clone()).with_retry(connections.retry());
        let mut builder =
            config.theirs().fold(builder, |builder, (key, value)| builder.with_config(key, value));
        if let Some(region) = connections.region() {
            builder = builder.with_region(region);
        }
        let bucket = url.split_once("://").map_or(url, |(_, bucket)| bucket);
        Ok(Arc::new(builder.with_bucket_name(bucket).build().map_err(Error::invalid)?))
    }
}

/// Asks the first source that is set up, in the order of Amazon's own tools.
fn find_keys(
    Settings { config, variables, .. }: &Settings,
    connections: &Connections,
) -> Result<Option<Credential>> {
    // An option stands for the variable of the same name.
    let mut variables = variables.clone();
    config.0.iter().for_each(|(key, value)| variables.set(key.to_ascii_uppercase(), value));
    variables.suggest("AWS_REGION", Some("us-east-1"));
    let has_web_identity = config.has(Key::WebIdentityTokenFile) && config.has(Key::RoleArn);
    let profile = profile_of(config, &variables)?;
    if identifies(&profile) && (config.has(PROFILE) || !has_web_identity) {
        return keys_of_profile(&profile, variables, connections).map(Some);
    }
    // A mistyped name must not lead to the instance's role.
    let is_blank =
        ["region", "output", "endpoint_url", CA_BUNDLE].iter().all(|key| profile.get(key).is_none());
    if is_blank && profile.name() != "default" {
        return Err(denial(format!("there is no AWS profile {:?}", profile.name())));
    }
    if has_web_identity {
        let source = AssumeRoleWithWebIdentityCredentialProvider::new().with_regional_sts_endpoint();
        return ask("web identity", source, &variables, connections);
    }
    if config.has(Key::ContainerCredentialsRelativeUri) || config.has(Key::ContainerCredentialsFullUri) {
        return ask("the container's role", ECSCredentialProvider::new(), &variables, connections);
    }
    let mut instance = IMDSv2CredentialProvider::new();
    if let Some(endpoint) = config.get(Key::MetadataEndpoint) {
        instance = instance.with_endpoint(endpoint);
    }
    if config.flag(Key::ImdsV1Fallback)? {
        instance = instance.with_imdsv1_fallback();
    }
    ask("the instance's role, as no other AWS credentials are set up", instance, &variables, connections)
}

fn keys_of_profile(
    profile: &Profile,
    mut variables: Config,
    connections: &Connections,
) -> Result<Credential> {
    let name = profile.name();
    let source = format!("the AWS profile {name:?}");
    let has = |key| profile.get(key).is_some();
    if profile.get("credential_source") != Some("Environment") {
        KEYS.iter().for_each(|key| variables.remove(key.as_ref().to_ascii_uppercase()));
    }
    let found = if has("role_arn") {
        ask(&source, DefaultCredentialProvider::builder().with_profile(name).build(), &variables, connections)
    } else if has("sso_session") || has("sso_start_url") {
        ask(&source, SSOCredentialProvider::new().with_profile(name), &variables, connections)
    } else if has("aws_access_key_id") {
        ask(&source, ProfileCredentialProvider::new().with_profile(name), &variables, connections)
    } else {
        ask(&source, ProcessCredentialProvider::new().with_profile(name), &variables, connections)
    };
    found?.ok_or_else(|| denial(format!("{source} is incomplete")))
}
