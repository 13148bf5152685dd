//! Deleting keys in batches, of which a store may refuse some keys and not others.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures_util::{StreamExt, stream};
use object_store::path::Path;

use super::provider::Service;
use super::{CloudStorage, reactor};
use crate::base::{Result, locked};

/// A key's own code within a batch's reply reaches us only as text: S3's name for it, or the others' status.
const PASSING_CODES: [&str; 6] = ["SlowDown", "InternalError", "ServiceUnavailable", "429", "500", "503"];
const DENYING_CODES: [&str; 3] = ["AccessDenied", "401", "403"];

fn has_code(error: &object_store::Error, codes: &[&str]) -> bool {
    let message = error.to_string();
    let is_googles =
        |code| message.contains("Bulk delete failed for") && message.contains(&format!(": {code} "));
    codes.iter().any(|code| message.ends_with(&format!("(code: {code})")) || is_googles(code))
}

/// Asks once for all of `left` to be deleted, and strikes out those that are gone.
async fn attempt(service: &dyn Service, left: &Mutex<BTreeSet<Path>>) -> object_store::Result<()> {
    let keys: Vec<_> = locked(left).iter().cloned().map(Ok).collect();
    let mut outcomes = service.delete_stream(stream::iter(keys).boxed());
    let mut worst = Ok(());
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            Ok(key) => _ = locked(left).remove(&key),
            Err(object_store::Error::NotFound { .. }) => {}
            Err(error) if has_code(&error, &DENYING_CODES) => {
                return Err(object_store::Error::PermissionDenied {
                    path: "a key".into(),
                    source: error.into(),
                });
            }
            Err(error) if has_code(&error, &PASSING_CODES) => worst = Err(error),
            Err(error) => return Err(error),
        }
    }
    worst
}

impl CloudStorage {
    pub(super) fn delete_keys(&self, keys: Vec<Path>) -> Result<()> {
        let client = self.bucket.client()?;
        let retry = &client.connections.retry();
        let left = &Mutex::new(keys.into_iter().collect());
        let started = Instant::now();
        let delete = |service: Arc<dyn Service>| async move {
            let mut pause = retry.backoff.init_backoff;
            loop {
                match attempt(&*service, left).await {
                    Err(error)
                        if has_code(&error, &PASSING_CODES) && started.elapsed() < retry.retry_timeout =>
                    {
                        tokio::time::sleep(pause.mul_f32(0.5 + fastrand::f32())).await;
                        pause = retry.backoff.max_backoff.min(pause * 2);
                    }
                    outcome => return outcome,
                }
            }
        };
        reactor::wait(client.send(delete)).map_err(|error| error.at_path(&self.url))
    }
}
