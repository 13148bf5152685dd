//! A blocking client for one bucket, shared by all tables that have the same settings.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::{BackoffConfig, RetryConfig};
use tokio::runtime::Runtime;

use crate::base::{Error, Result, locked};
use crate::io::{PerProcess, Secrets, StorageOptions};

/// Rotating session tokens would otherwise add clients without end.
const MOST_CLIENTS: usize = 64;

/// A bucket and how to reach it. It holds credentials, so it has no `Debug`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Settings {
    bucket: String,
    /// From the environment, then from the caller, whose values win.
    config: Vec<(AmazonS3ConfigKey, String)>,
}

impl Settings {
    pub fn new(bucket: &str, options: &StorageOptions) -> Result<Self> {
        let from_environment = std::env::vars_os().filter_map(|(name, value)| {
            let name = name.into_string().ok().filter(|name| name.starts_with("AWS_"))?;
            Some((name.to_ascii_lowercase().parse().ok()?, value.into_string().ok()?))
        });
        let mut config: Vec<_> = from_environment.collect();
        let given = options.iter().map(|(name, value)| match name.to_ascii_lowercase().parse() {
            Ok(key) => Ok((key, value.clone())),
            Err(_) => Err(Error::invalid(format!("unknown storage option {name:?}"))),
        });
        let given = given.collect::<Result<Vec<_>>>()?;
        // A token from the environment belongs to other keys than the caller's.
        if given.iter().any(|(key, _)| *key == AmazonS3ConfigKey::AccessKeyId) {
            config.retain(|(key, _)| *key != AmazonS3ConfigKey::Token);
        }
        config.extend(given);
        Ok(Self { bucket: bucket.into(), config })
    }

    fn secrets(&self) -> Secrets {
        let is_secret =
            |key: &AmazonS3ConfigKey| ["key", "token"].iter().any(|word| key.as_ref().contains(word));
        let mut secrets = Secrets::default();
        for (key, value) in &self.config {
            if is_secret(key) { secrets.add(value) } else { secrets.add_from_url(value) }
        }
        secrets
    }

    /// Connections and parsed certificates are worth keeping, so equal settings share a client.
    pub fn client(&self) -> Result<Arc<Client>> {
        static CLIENTS: PerProcess<Mutex<HashMap<Settings, Arc<Client>>>> = PerProcess::new();
        let mut clients = locked(CLIENTS.get(Mutex::default));
        if let Some(client) = clients.get(self) {
            return Ok(client.clone());
        }
        if clients.len() >= MOST_CLIENTS {
            clients.clear();
        }
        Ok(clients.entry(self.clone()).or_insert(Arc::new(self.connect()?)).clone())
    }

    fn connect(&self) -> Result<Client> {
        let is_plain_http = |(key, value): &(AmazonS3ConfigKey, String)| {
            key.as_ref().contains("endpoint") && value.starts_with("http://")
        };
        let backoff = BackoffConfig {
            init_backoff: Duration::from_millis(50),
            max_backoff: Duration::from_secs(4),
            base: 2.0,
        };
        let builder = AmazonS3Builder::new()
            .with_retry(RetryConfig { backoff, ..RetryConfig::default() })
            .with_allow_http(self.config.iter().any(is_plain_http));
        let builder =
            self.config.iter().fold(builder, |builder, (key, value)| builder.with_config(*key, value));
        let secrets = self.secrets();
        let store = builder.with_bucket_name(&self.bucket).build();
        let store = store.map_err(|error| Error::invalid(secrets.hidden_in(&error)))?;
        Ok(Client { store, secrets: Arc::new(secrets), refuses_overwrites: AtomicBool::new(false) })
    }
}

pub(super) struct Client {
    store: AmazonS3,
    secrets: Arc<Secrets>,
    /// Whether the store has been seen to honour create-if-absent.
    pub refuses_overwrites: AtomicBool,
}

/// A request under way.
pub(super) struct Reply<T>(Receiver<Result<T>>);

impl<T> Reply<T> {
    /// Safe on any thread, a tokio worker's too.
    pub fn wait(self) -> Result<T> {
        self.0.recv().unwrap_or_else(|_| Err(Error::io("the request was abandoned")))
    }
}

impl Client {
    /// Starts a request on pilum's own runtime.
    pub fn send<T: Send + 'static, Request>(&self, request: impl FnOnce(AmazonS3) -> Request) -> Reply<T>
    where
        Request: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        static RUNTIME: PerProcess<Runtime> = PerProcess::new();
        let runtime = RUNTIME.get(|| {
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            builder.thread_name("pilum-s3").enable_all().build().expect("the OS refused a thread")
        });
        let (request, secrets, (sender, receiver)) =
            (request(self.store.clone()), self.secrets.clone(), sync_channel(1));
        runtime.spawn(async move {
            sender.send(request.await.map_err(|error| translate(&error, &secrets))).is_ok()
        });
        Reply(receiver)
    }
}

fn translate(error: &object_store::Error, secrets: &Secrets) -> Error {
    use object_store::Error as Theirs;
    let message = secrets.hidden_in(error);
    match error {
        Theirs::NotFound { .. } => Error::NotFound(message),
        Theirs::AlreadyExists { .. } => Error::AlreadyExists(message),
        Theirs::NotImplemented { .. } | Theirs::NotSupported { .. } => Error::Unsupported(message),
        _ if message.contains("501 Not Implemented") => Error::Unsupported(message),
        _ => Error::Io(message),
    }
}
