//! A blocking client for one bucket, shared by all tables that have the same settings.

use std::collections::HashMap;
use std::iter::successors;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex, OnceLock};

use object_store::aws::AmazonS3;
use object_store::{HeaderMap, RetryError};
use tokio::runtime::Runtime;

use super::TRUNCATED;
use super::create::Creator;
use super::settings::Settings;
use crate::base::{Error, Result, locked};
use crate::io::Secrets;
use crate::runtime::PerProcess;

/// Rotating session tokens would otherwise add clients without end.
const MOST_CLIENTS: usize = 64;

impl Settings {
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
        let store = self.connect(HeaderMap::new())?;
        let secrets = Arc::new(self.secrets());
        let client = Arc::new(Client { store, secrets, creator: OnceLock::new() });
        clients.insert(self.clone(), client.clone());
        Ok(client)
    }
}

pub(super) struct Client {
    pub store: AmazonS3,
    secrets: Arc<Secrets>,
    /// Set once the store has been seen to honour create-if-absent.
    pub creator: OnceLock<Creator>,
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
    // What object_store has no kinds for is told by the response's status, or by S3's code in its body.
    let response = successors(Some(error as &dyn std::error::Error), |error| error.source())
        .find_map(|cause| cause.downcast_ref::<RetryError>());
    let status = response.and_then(RetryError::status).map(u16::from);
    let has_code = |code: &str| {
        response.and_then(RetryError::body).is_some_and(|body| body.contains(&format!("<Code>{code}<")))
    };
    match error {
        Theirs::NotFound { .. } => Error::NotFound(message.into()),
        Theirs::AlreadyExists { .. } => Error::AlreadyExists(message.into()),
        Theirs::NotImplemented { .. } | Theirs::NotSupported { .. } => Error::Unsupported(message.into()),
        Theirs::PermissionDenied { .. } | Theirs::Unauthenticated { .. } => {
            std::io::Error::new(std::io::ErrorKind::PermissionDenied, message).into()
        }
        _ if status == Some(501) || has_code("NotImplemented") => Error::Unsupported(message.into()),
        _ if has_code("NoSuchBucket") => Error::NotFound(message.into()),
        _ if status == Some(416) => Error::corrupt(TRUNCATED),
        _ => Error::Io(message.into()),
    }
}
