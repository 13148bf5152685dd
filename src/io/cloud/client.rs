//! Sends requests to one bucket with credentials that are valid, and renews those in time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use super::connections::Connections;
use super::provider::Service;
use super::settings::{Config, Settings};
use super::{failure, reactor};
use crate::base::{Error, Result, locked};
use crate::io::{Credentials, Secrets};
use crate::runtime::PerProcess;

/// Rotating session tokens would otherwise add clients without end.
const MOST_CLIENTS: usize = 64;
/// Renewing starts this long before credentials expire, or half way through a shorter life.
const RENEWAL_LEAD: Duration = Duration::from_secs(600);
/// No request starts this long before, or in the last quarter of a shorter life.
const EXPIRY_MARGIN: Duration = Duration::from_secs(30);
const RENEWAL_PAUSE: Duration = Duration::from_secs(5);

/// A bucket, and this process's client for it.
pub(super) struct Bucket {
    pub settings: Settings,
    callback: Option<Credentials>,
    client: PerProcess<Arc<Client>>,
}

impl Bucket {
    pub fn new(settings: Settings, callback: Option<Credentials>) -> Self {
        Self { settings, callback, client: PerProcess::new() }
    }

    pub fn client(&self) -> Result<&Arc<Client>> {
        if let Some(client) = self.client.try_get(|| None) {
            return Ok(client);
        }
        let client = match &self.callback {
            Some(callback) => Client::new(&self.settings, Some(callback.clone()))?,
            None => self.shared_client()?,
        };
        Ok(self.client.get(|| client))
    }

    /// Equal settings share a login.
    fn shared_client(&self) -> Result<Arc<Client>> {
        type Clients = HashMap<(String, Config, Config), Arc<Client>>;
        static CLIENTS: PerProcess<Mutex<Clients>> = PerProcess::new();
        let Settings { url, config, variables, .. } = self.settings.clone();
        let key = (url, config, variables);
        let mut clients = locked(CLIENTS.get(Mutex::default));
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        if clients.len() >= MOST_CLIENTS {
            clients.clear();
        }
        let client = Client::new(&self.settings, None)?;
        clients.insert(key, client.clone());
        Ok(client)
    }
}

/// A service with one set of credentials, in one region.
#[derive(Clone)]
struct Lease {
    service: Arc<dyn Service>,
    config: Config,
    region: Option<String>,
    started: Instant,
    renew_at: Option<SystemTime>,
    ends_at: Option<SystemTime>,
}

fn has_come(time: Option<SystemTime>) -> bool {
    time.is_some_and(|time| time <= SystemTime::now())
}

type Renewal = Shared<BoxFuture<'static, Result<Arc<Lease>>>>;

#[derive(Default)]
struct Leases {
    current: Option<Arc<Lease>>,
    renewal: Option<Renewal>,
    failed_at: Option<Instant>,
}

pub(super) struct Client {
    settings: Settings,
    callback: Option<Credentials>,
    pub connections: Connections,
    leases: Mutex<Leases>,
}

impl Client {
    fn new(settings: &Settings, callback: Option<Credentials>) -> Result<Arc<Self>> {
        let connections = Connections::shared(settings)?;
        let client = Self { settings: settings.clone(), callback, connections, leases: Mutex::default() };
        if !client.is_renewable() || settings.config.has_credentials(settings.provider) {
            let first = client.lease_for(settings.config.clone())?;
            locked(&client.leases).current = Some(first);
        }
        Ok(Arc::new(client))
    }

    fn is_renewable(&self) -> bool {
        self.callback.is_some() || self.settings.provider.needs_login(&self.settings.config)
    }

    fn lease_for(&self, config: Config) -> Result<Arc<Lease>> {
        let Settings { provider, url, .. } = &self.settings;
        let expiry = config.expiry()?.filter(|_| self.is_renewable());
        let life =
            expiry.and_then(|expiry| expiry.duration_since(SystemTime::now()).ok()).unwrap_or_default();
        let region = self.connections.region();
        let service = provider.connect(url, &config, &self.connections).map_err(|error| {
            let mut secrets = Secrets::default();
            config.add_secrets(*provider, &mut secrets);
            Error::invalid(secrets.hidden_in(&error))
        })?;
        Ok(Arc::new(Lease {
            service,
            config,
            region,
            started: Instant::now(),
            renew_at: expiry.map(|expiry| expiry - RENEWAL_LEAD.min(life / 2)),
            ends_at: expiry.map(|expiry| expiry - EXPIRY_MARGIN.min(life / 4)),
        }))
    }

    /// Asks the callback or logs in, which may block.
    fn next_lease(&self) -> Result<Arc<Lease>> {
        let Settings { provider, config, .. } = &self.settings;
        let found = match &self.callback {
            Some(callback) => Config::parse(*provider, &callback.fetch()?)?,
            None => provider.login(&self.settings, &self.connections)?,
        };
        // Else the service would look for an identity by itself, which may be another.
        if self.callback.is_some() && !found.has_credentials(*provider) {
            return Err(Error::invalid("the credentials callback gave no key and no token"));
        }
        self.lease_for(found.over(config.without_credentials(*provider)))
    }

    /// On a thread of its own, so that requests can go on meanwhile, and those that must wait can be cancelled.
    fn start_renewal(self: &Arc<Self>) -> Renewal {
        let client = self.clone();
        let renewing = tokio::task::spawn_blocking(move || {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| client.next_lease()))
                .unwrap_or_else(|_| Err(Error::io("the credentials callback panicked")));
            let mut leases = locked(&client.leases);
            leases.renewal = None;
            leases.failed_at = outcome.is_err().then(Instant::now);
            match &outcome {
                Ok(lease) => leases.current = Some(lease.clone()),
                Err(error) if leases.current.is_some() => tracing::warn!("cannot renew credentials: {error}"),
                Err(_) => {}
            }
            outcome
        });
        renewing.map(|joined| joined.map_err(reactor::abandoned)?).boxed().shared()
    }

    /// A lease that is fit for use, and is not the one that was `refused`.
    async fn lease(self: &Arc<Self>, refused: Option<&Lease>) -> Result<Arc<Lease>> {
        let renewal = {
            let mut leases = locked(&self.leases);
            let is_fit = |lease: &Arc<Lease>| {
                !has_come(lease.ends_at) && refused.is_none_or(|refused| refused.started != lease.started)
            };
            if let Some(mut lease) = leases.current.clone().filter(is_fit) {
                let is_resting = leases.failed_at.is_some_and(|time| time.elapsed() < RENEWAL_PAUSE);
                if has_come(lease.renew_at) && leases.renewal.is_none() && !is_resting {
                    leases.renewal = Some(self.start_renewal());
                }
                if lease.region != self.connections.region() {
                    lease = self.lease_for(lease.config.clone())?;
                    leases.current = Some(lease.clone());
                }
                return Ok(lease);
            }
            leases.renewal.get_or_insert_with(|| self.start_renewal()).clone()
        };
        renewal.await
    }

    /// Makes a request, and makes it again if the bucket is in another region, or new credentials may help.
    /// `object_store` retries all else.
    pub async fn send<T, Reply>(self: &Arc<Self>, request: impl Fn(Arc<dyn Service>) -> Reply) -> Result<T>
    where
        Reply: Future<Output = object_store::Result<T>>,
    {
        let started = Instant::now();
        let mut lease = self.lease(None).await?;
        let mut has_moved = false;
        loop {
            let error = match request(lease.service.clone()).await {
                Ok(reply) => return Ok(reply),
                Err(error) => self.translate(&error),
            };
            if !has_moved && lease.region != self.connections.region() {
                has_moved = true;
                lease = self.lease(None).await?;
            } else if failure::is_denial(&error) && self.is_renewable() && lease.started < started {
                lease = self.lease(Some(&lease)).await?;
            } else {
                return Err(error);
            }
        }
    }

    pub fn translate(&self, error: &object_store::Error) -> Error {
        let mut secrets = Secrets::default();
        let current = locked(&self.leases).current.clone();
        for config in current.iter().map(|lease| &lease.config).chain([&self.settings.config]) {
            config.add_secrets(self.settings.provider, &mut secrets);
        }
        failure::translate(error, &secrets)
    }
}
