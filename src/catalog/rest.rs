//! A client for the Lance Namespace REST protocol. The server only names tables and says where they are.

use std::fmt;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::blocking::Client;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Method, StatusCode, Url};
use serde_json::{Value, json};

use super::{StoredPlace, TableNames};
use crate::base::{Error, Result, Watcher};
use crate::io::Secrets;
use crate::runtime::PerProcess;

/// Joins the parts of an id, and alone names the root.
const DELIMITER: &str = "$";
const TIMEOUT: Duration = Duration::from_secs(60);
/// How long a server that is busy is asked again.
const RETRY_TIMEOUT: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// Attempts after a failure that need not pass, such as a broken connection or an internal error.
const FEW_RETRIES: u32 = 3;

/// A failed attempt, and whether another is worth making.
struct FailedAttempt(Error, Retry);

enum Retry {
    Never,
    /// The request may have had its effect, so only a read can be repeated.
    IfRead,
    /// The request did not reach the server.
    Unsent,
    /// The server is busy, and may have said for how long.
    Later(Option<Duration>),
}

impl From<Error> for FailedAttempt {
    fn from(error: Error) -> Self {
        Self(error, Retry::Never)
    }
}

#[derive(Clone)]
pub(super) struct Rest {
    base: String,
    namespace: Vec<String>,
    headers: HeaderMap,
    secrets: Secrets,
    client: Arc<PerProcess<Result<Client>>>,
}

impl Rest {
    pub fn new(url: &str) -> Result<Self> {
        let url = Url::parse(url).map_err(|error| Error::invalid(format!("bad catalog URL: {error}")))?;
        if !url.username().is_empty()
            || url.password().is_some()
            || url.query().is_some()
            || url.fragment().is_some()
        {
            return Err(Error::invalid(
                "a catalog URL has only a host and a path; credentials go in headers",
            ));
        }
        let (base, (namespace, headers, secrets)) =
            (url.as_str().trim_end_matches('/').into(), Default::default());
        Ok(Self { base, namespace, headers, secrets, client: Arc::new(PerProcess::new()) })
    }

    pub fn add_header(&mut self, name: &str, value: &str) -> Result<()> {
        let (Ok(header), Ok(mut text)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
            return Err(Error::invalid(format!(
                "the header {name:?} holds a character that HTTP does not allow"
            )));
        };
        text.set_sensitive(true);
        self.headers.insert(header, text);
        // A server may echo a token without the scheme that comes before it.
        self.secrets.add(value.rsplit(' ').next().unwrap_or(value));
        Ok(())
    }

    pub fn enter(&mut self, namespace: &str) {
        self.namespace.push(namespace.into());
    }

    pub fn list_page(&self, token: Option<&str>, limit: Option<usize>) -> Result<TableNames> {
        let mut url = self.url("namespace", &self.namespace, "table/list")?;
        let limit = limit.map(|limit| ("limit", limit.min(i32::MAX as usize).to_string()));
        url.query_pairs_mut().extend_pairs(token.map(|token| ("page_token", token))).extend_pairs(limit);
        let reply = self.call(Method::GET, &url, None, true)?;
        let names = reply["tables"].as_array().and_then(|names| names.iter().map(text).collect());
        let next = text(&reply["page_token"]).filter(|token| !token.is_empty());
        Ok(TableNames { names: names.ok_or_else(|| self.lacks("tables"))?, next })
    }

    pub fn declare(&self, name: &str) -> Result<StoredPlace> {
        let reply = match self.post_to_table(name, "declare") {
            // Only now, as a user who may create tables need not be allowed to create namespaces.
            Err(Error::NotFound(_)) => {
                self.create_namespace().and_then(|()| self.post_to_table(name, "declare"))
            }
            reply => reply,
        };
        self.place(&reply?)
    }

    fn create_namespace(&self) -> Result<()> {
        (1..=self.namespace.len()).try_for_each(|depth| {
            match self.post("namespace", &self.namespace[..depth], "create") {
                Ok(_) | Err(Error::AlreadyExists(_)) => Ok(()),
                Err(error) => Err(error),
            }
        })
    }

    pub fn describe(&self, name: &str) -> Result<StoredPlace> {
        self.place(&self.post_to_table(name, "describe")?)
    }

    pub fn drop_table(&self, name: &str) -> Result<()> {
        self.post_to_table(name, "drop").map(drop)
    }

    fn place(&self, reply: &Value) -> Result<StoredPlace> {
        let location = text(&reply["location"]).ok_or_else(|| self.lacks("location"))?;
        // A server escapes its URLs, but pilum takes a bucket's prefix literally.
        let location = match location.contains("://") && !location.starts_with("file://") {
            true => percent_encoding::percent_decode_str(&location).decode_utf8_lossy().into_owned(),
            false => location,
        };
        let options = reply["storage_options"].as_object().into_iter().flatten();
        let storage_options = options.filter_map(|(key, value)| Some((key.clone(), text(value)?))).collect();
        Ok((location.into(), storage_options))
    }

    fn post_to_table(&self, name: &str, action: &str) -> Result<Value> {
        self.post("table", &[&self.namespace[..], &[name.into()]].concat(), action)
    }

    fn post(&self, noun: &str, id: &[String], action: &str) -> Result<Value> {
        let mut body = json!({ "id": id });
        if ["declare", "describe"].contains(&action) {
            body["vend_credentials"] = true.into();
        }
        self.call(Method::POST, &self.url(noun, id, action)?, Some(&body), action == "describe")
    }

    fn url(&self, noun: &str, id: &[String], action: &str) -> Result<Url> {
        let id = if id.is_empty() { DELIMITER.into() } else { id.join(DELIMITER) };
        let url = format!("{}/v1/{noun}/{}/{action}", self.base, utf8_percent_encode(&id, NON_ALPHANUMERIC));
        Url::parse(&url).map_err(|error| Error::invalid(error).at(self))
    }

    fn call(&self, method: Method, url: &Url, body: Option<&Value>, is_read: bool) -> Result<Value> {
        let started = Instant::now();
        let mut retries = 0;
        loop {
            let FailedAttempt(error, retry) = match self.attempt(method.clone(), url.clone(), body) {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            let backoff =
                LONGEST_PAUSE.min(FIRST_PAUSE * (1 << retries.min(10))).mul_f32(0.5 + fastrand::f32() / 2.0);
            let pause = match retry {
                Retry::Later(asked) => asked.unwrap_or_default().max(backoff),
                Retry::Unsent if retries < FEW_RETRIES => backoff,
                Retry::IfRead if is_read && retries < FEW_RETRIES => backoff,
                _ => return Err(error),
            };
            if started.elapsed().saturating_add(pause) > RETRY_TIMEOUT {
                return Err(error);
            }
            tracing::info!("trying again in {pause:?}: {error}");
            Watcher::current().sleep(pause)?;
            retries += 1;
        }
    }

    fn attempt(&self, method: Method, url: Url, body: Option<&Value>) -> Result<Value, FailedAttempt> {
        let failed = |error: reqwest::Error| {
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
            Error::io(self.secrets.hidden_in(&causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")))
                .at(self)
        };
        // A redirect would carry the headers to another host.
        let connect = || {
            Client::builder()
                .timeout(TIMEOUT)
                .redirect(reqwest::redirect::Policy::none())
                .build()
                .map_err(failed)
        };
        let mut request =
            self.client.get(connect).clone()?.request(method, url).headers(self.headers.clone());
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, "application/json").body(body.to_string());
        }
        let broken = |error: reqwest::Error| {
            let retry = if error.is_connect() { Retry::Unsent } else { Retry::IfRead };
            FailedAttempt(failed(error), retry)
        };
        let response = request.send().map_err(broken)?;
        let status = response.status();
        let asked =
            response.headers().get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        let body = response.bytes().map_err(broken)?;
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        if status.is_success() {
            return if reply.is_object() || body.is_empty() {
                Ok(reply)
            } else {
                Err(self.lacks("JSON object").into())
            };
        }
        let message = self
            .secrets
            .hidden_in(&text(&reply["error"]).unwrap_or_else(|| format!("the server answered {status}")));
        let FailedAttempt(error, retry) =
            refusal(reply["code"].as_u64(), status, message, asked.map(Duration::from_secs));
        Err(FailedAttempt(error.at(self), retry))
    }

    fn lacks(&self, field: &str) -> Error {
        Error::io(format!("the reply has no {field}; is this a Lance Namespace server?")).at(self)
    }
}

/// An error reply, by the protocol's `code`. Without a known one, as from a gateway, the status tells.
fn refusal(code: Option<u64>, status: StatusCode, message: String, asked: Option<Duration>) -> FailedAttempt {
    const CODES: u64 = 24;
    let error = match (code.filter(|code| *code < CODES), status.as_u16()) {
        (Some(0), _) | (None, 406 | 501) => Error::unsupported(message),
        (Some(1 | 4 | 6 | 8 | 10..=12 | 22), _) | (None, 404) => Error::not_found(message),
        (Some(2 | 5 | 7 | 9 | 23), _) | (None, 409) => Error::already_exists(message),
        (Some(3 | 13 | 19 | 20), _) | (None, 400) => Error::invalid(message),
        (Some(14), _) => Error::conflict(message),
        (Some(15 | 16), _) | (None, 401 | 403) => io::Error::new(ErrorKind::PermissionDenied, message).into(),
        (Some(17 | 21), _) | (None, 429 | 503) => {
            return FailedAttempt(Error::io(message), Retry::Later(asked));
        }
        _ if status.is_server_error() => return FailedAttempt(Error::io(message), Retry::IfRead),
        _ => Error::io(message),
    };
    error.into()
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

impl fmt::Display for Rest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.base)?;
        self.namespace.iter().try_for_each(|name| write!(f, " {name:?}"))
    }
}
