//! Runs `reqsign`'s sources of credentials, with our connections and a fixed copy of the environment.
#![cfg(any(feature = "s3", feature = "gcs"))]

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use object_store::client::HttpService;
use reqsign_core::time::Timestamp;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, FileRead, HttpSend, ProvideCredential, StaticEnv,
};

use super::connections::Connections;
use super::failure::{denial, with_causes};
use super::settings::Config;
use super::transport::Transport;
use crate::base::Result;
use crate::io::EXPIRES_AT;

const ATTEMPTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(100);

/// The files and programs of this machine. A login has a thread of its own, so these may block.
#[derive(Debug)]
struct Machine;

fn unexpected(error: impl std::error::Error + Send + Sync + 'static) -> reqsign_core::Error {
    reqsign_core::Error::unexpected("a call failed").with_source(error)
}

impl FileRead for Machine {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        std::fs::read(path).map_err(|error| {
            reqsign_core::Error::config_invalid(format!("cannot read {path}")).with_source(error)
        })
    }
}

impl CommandExecute for Machine {
    async fn command_execute(
        &self,
        program: &str,
        arguments: &[&str],
    ) -> reqsign_core::Result<CommandOutput> {
        let output = std::process::Command::new(program).args(arguments).output().map_err(unexpected)?;
        Ok(CommandOutput {
            status: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            stderr: output.stderr,
        })
    }
}

impl HttpSend for Transport {
    async fn http_send(&self, request: http::Request<Bytes>) -> reqsign_core::Result<http::Response<Bytes>> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let (head, body) =
                self.call(request.clone().map(Into::into)).await.map_err(unexpected)?.into_parts();
            let is_busy = head.status.is_server_error() || head.status == http::StatusCode::TOO_MANY_REQUESTS;
            if !is_busy || attempts == ATTEMPTS {
                return Ok(http::Response::from_parts(head, body.bytes().await.map_err(unexpected)?));
            }
            tokio::time::sleep((FIRST_PAUSE * (1 << attempts)).mul_f32(fastrand::f32())).await;
        }
    }
}

/// Enough to read files by.
pub(super) fn offline(variables: &Config) -> Context {
    let home_dir = variables.get("HOME").map(Into::into).or_else(std::env::home_dir);
    Context::new()
        .with_env(StaticEnv { home_dir, envs: variables.0.clone().into_iter().collect() })
        .with_file_read(Machine)
}

/// What `source` finds, which is called `name` in an error. A source that fails is never passed over for the next,
/// as that would act under another identity.
pub(super) fn ask<Source: ProvideCredential>(
    name: &str,
    source: Source,
    variables: &Config,
    connections: &Connections,
) -> Result<Option<Source::Credential>> {
    let context = offline(variables)
        .with_command_execute(Machine)
        .with_http_send(connections.to_logins()?)
        .with_crypto(reqsign_crypto_rustcrypto::RustCryptoProvider::new());
    let found = super::reactor::wait(async { Ok(source.provide_credential(&context).await) })?;
    found.map_err(|error| denial(format!("cannot log in by {name}: {}", with_causes(&error))))
}

pub(super) fn set_expiry(config: &mut Config, expiry: Option<Timestamp>) {
    if let Some(expiry) = expiry {
        let since_1970 = expiry.as_system_time().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        config.set(EXPIRES_AT, since_1970.as_millis().to_string());
    }
}
