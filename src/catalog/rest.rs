//! A client for the Lance Namespace REST protocol. The server only names tables and says where they are.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::blocking::Client;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, StatusCode, Url};
use serde_json::{Value, json};

use super::{StoredPlace, TableNames};
use crate::base::{Error, Result};
use crate::io::Secrets;
use crate::runtime::PerProcess;

/// Joins the parts of an id, and alone names the root.
const DELIMITER: &str = "$";
const TIMEOUT: Duration = Duration::from_secs(60);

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
        let reply = self.call(Method::GET, url, None)?;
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
        // A server escapes its URLs, but pilum takes an S3 prefix literally.
        let location = match location.starts_with("s3://") {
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
        self.call(Method::POST, self.url(noun, id, action)?, Some(json!({ "id": id })))
    }

    fn url(&self, noun: &str, id: &[String], action: &str) -> Result<Url> {
        let id = if id.is_empty() { DELIMITER.into() } else { id.join(DELIMITER) };
        let url = format!("{}/v1/{noun}/{}/{action}", self.base, utf8_percent_encode(&id, NON_ALPHANUMERIC));
        Url::parse(&url).map_err(|error| Error::invalid(error).at(self))
    }

    fn call(&self, method: Method, url: Url, body: Option<Value>) -> Result<Value> {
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
        let response = request.send().map_err(failed)?;
        let status = response.status();
        let body = response.bytes().map_err(failed)?;
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        let message = self
            .secrets
            .hidden_in(&text(&reply["error"]).unwrap_or_else(|| format!("the server answered {status}")));
        let error = match status {
            _ if status.is_success() && (reply.is_object() || body.is_empty()) => return Ok(reply),
            _ if status.is_success() => return Err(self.lacks("JSON object")),
            StatusCode::NOT_FOUND => Error::NotFound(message.into()),
            StatusCode::CONFLICT => Error::AlreadyExists(message.into()),
            StatusCode::BAD_REQUEST => Error::InvalidInput(message.into()),
            StatusCode::NOT_ACCEPTABLE | StatusCode::NOT_IMPLEMENTED => Error::Unsupported(message.into()),
            _ => Error::Io(message.into()),
        };
        Err(error.at(self))
    }

    fn lacks(&self, field: &str) -> Error {
        Error::io(format!("the reply has no {field}; is this a Lance Namespace server?")).at(self)
    }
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
