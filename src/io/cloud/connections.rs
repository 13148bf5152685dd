//! The pools of connections to one bucket, and what has been learnt of it, whatever the credentials.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use object_store::client::{HttpClient, HttpConnector};
use object_store::{BackoffConfig, ClientConfigKey, ClientOptions, RetryConfig};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Certificate, NoProxy, Proxy};

use super::create::PutCondition;
use super::failure::with_causes;
use super::settings::{CA_BUNDLE, Config, RETRY_TIMEOUT, Settings};
use super::transport::{BucketRegion, Transport};
use crate::base::{Error, Result, locked};
use crate::io::Secrets;
use crate::runtime::PerProcess;

const MOST_BUCKETS: usize = 64;
const DEFAULT_RETRY_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a transfer may make no progress.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Connections(Arc<Pools>);

struct Pools {
    config: Config,
    retry_timeout: Duration,
    to_store: Transport,
    /// To the services that give out credentials. Those of an instance speak plain HTTP.
    to_logins: OnceLock<Result<Transport>>,
    region: BucketRegion,
    condition: OnceLock<PutCondition>,
}

impl Connections {
    /// Connections and parsed certificates are worth keeping, so equal settings share them.
    pub(super) fn shared(settings: &Settings) -> Result<Self> {
        static ALL: PerProcess<Mutex<HashMap<(String, Config), Connections>>> = PerProcess::new();
        let key = (settings.url.clone(), settings.config.without_credentials(settings.provider));
        let mut all = locked(ALL.get(Mutex::default));
        if let Some(known) = all.get(&key) {
            return Ok(known.clone());
        }
        if all.len() >= MOST_BUCKETS {
            all.clear();
        }
        let config = key.1.clone();
        let region = BucketRegion::default();
        let made = Self(Arc::new(Pools {
            retry_timeout: config.duration(RETRY_TIMEOUT)?.unwrap_or(DEFAULT_RETRY_TIMEOUT),
            to_store: transport(&config, config.flag("allow_http")?, &region)?,
            to_logins: OnceLock::new(),
            condition: OnceLock::new(),
            region,
            config,
        }));
        all.insert(key, made.clone());
        Ok(made)
    }

    pub fn retry(&self) -> RetryConfig {
        // Each pause is drawn at random from up to `base` times the last, so they grow only if that is over e.
        let backoff = BackoffConfig {
            init_backoff: Duration::from_millis(25),
            max_backoff: Duration::from_secs(8),
            base: 4.0,
        };
        RetryConfig { backoff, max_retries: usize::MAX, retry_timeout: self.0.retry_timeout }
    }

    /// The region that the store has said the bucket is in, if that was not the one asked.
    pub fn region(&self) -> Option<String> {
        locked(&self.0.region).clone()
    }

    /// Set once the store has been seen to honour create-if-absent.
    pub(super) fn condition(&self) -> &OnceLock<PutCondition> {
        &self.0.condition
    }

    pub(super) fn to_logins(&self) -> Result<Transport> {
        self.0.to_logins.get_or_init(|| transport(&self.0.config, true, &BucketRegion::default())).clone()
    }
}

impl HttpConnector for Connections {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        // object_store allows plain HTTP by itself only for an instance's metadata.
        let allows_http =
            options.get_config_value(&ClientConfigKey::AllowHttp).is_some_and(|flag| flag == "true");
        let transport = match self.0.config.flag("allow_http") {
            Ok(false) if allows_http => self.to_logins(),
            _ => Ok(self.0.to_store.clone()),
        };
        transport
            .map(HttpClient::new)
            .map_err(|error| object_store::Error::Generic { store: "HTTP", source: error.into() })
    }
}

impl fmt::Debug for Connections {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Connections")
    }
}

/// Honours `object_store`'s settings for a client. Its own would time a whole request, however well that is going.
fn transport(config: &Config, allows_http: bool, region: &BucketRegion) -> Result<Transport> {
    let bad = |error: reqwest::Error| {
        let mut secrets = Secrets::default();
        config.0.values().for_each(|value| secrets.add_from_url(value));
        Error::invalid(format!("bad storage options: {}", secrets.hidden_in(&with_causes(&error))))
    };
    let mut certificates = Vec::new();
    if let Some(path) = config.get(CA_BUNDLE) {
        let pem = std::fs::read(path).map_err(|error| Error::invalid(error).at(CA_BUNDLE).at(path))?;
        certificates = Certificate::from_pem_bundle(&pem).map_err(bad)?;
        if certificates.is_empty() {
            return Err(Error::invalid("it holds no certificate").at(CA_BUNDLE).at(path));
        }
    }
    if let Some(pem) = config.get("proxy_ca_certificate") {
        certificates.push(Certificate::from_pem(pem.as_bytes()).map_err(bad)?);
    }
    let mut builder = reqwest::Client::builder()
        .user_agent(config.get("user_agent").unwrap_or(concat!("pilum/", env!("CARGO_PKG_VERSION"))))
        .https_only(!allows_http)
        .danger_accept_invalid_certs(config.flag("allow_invalid_certificates")?)
        .connect_timeout(config.duration("connect_timeout")?.unwrap_or(DEFAULT_CONNECT_TIMEOUT))
        // Another crate may have turned these on, and ranges are of the stored bytes.
        .no_gzip()
        .no_brotli()
        .no_zstd()
        .no_deflate();
    builder = match config.flag("disable_system_certificates")? {
        true => builder.tls_certs_only(certificates),
        false => builder.tls_certs_merge(certificates),
    };
    if let Some(url) = config.get("proxy_url") {
        let excluded = config.get("proxy_excludes").and_then(NoProxy::from_string);
        builder = builder.proxy(Proxy::all(url).map_err(bad)?.no_proxy(excluded));
    }
    if let Some(timeout) = config.duration("pool_idle_timeout")? {
        builder = builder.pool_idle_timeout(timeout);
    }
    if let Some(most) = config.parsed("pool_max_idle_per_host", "a number", |text| text.parse().ok())? {
        builder = builder.pool_max_idle_per_host(most);
    }
    if config.flag("http2_only")? {
        builder = builder.http2_prior_knowledge();
    } else if config.flag_or("http1_only", true)? {
        builder = builder.http1_only();
    }
    builder = builder
        .http2_keep_alive_interval(config.duration("http2_keep_alive_interval")?)
        .http2_keep_alive_while_idle(config.flag("http2_keep_alive_while_idle")?)
        .http2_max_frame_size(config.parsed("http2_max_frame_size", "16384 to 16777215", |text| {
            text.parse().ok().filter(|size| (1 << 14..1 << 24).contains(size))
        })?);
    if let Some(timeout) = config.duration("http2_keep_alive_timeout")? {
        builder = builder.http2_keep_alive_timeout(timeout);
    }
    if config.flag_or("randomize_addresses", true)? {
        builder = builder.dns_resolver(Arc::new(ShuffledAddresses));
    }
    let timeout = config.duration("read_timeout")?.or(config.duration("timeout")?).unwrap_or(DEFAULT_TIMEOUT);
    Ok(Transport::new(builder.build().map_err(bad)?, timeout, region.clone()))
}

/// Spreads connections over all the servers behind a name.
struct ShuffledAddresses;

impl Resolve for ShuffledAddresses {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let mut addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            fastrand::shuffle(&mut addresses);
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}
