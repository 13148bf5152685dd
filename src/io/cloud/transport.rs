//! One attempt at an HTTP request. It ends when it stalls, and tells `object_store` which failures to retry.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, Method, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use object_store::client::{
    HttpError, HttpErrorKind, HttpRequest, HttpRequestBody, HttpResponse, HttpResponseBody, HttpService,
};
use object_store::path::Path;
use tokio::time::{Instant, timeout, timeout_at};

use super::failure::with_causes;
use super::listing::without_foreign_keys;
use crate::base::locked;

/// An upload's progress is noted after each piece of this size.
const PIECE_BYTES: usize = 64 << 10;
/// The system's buffers hide the progress of a large upload's last megabytes, so it gets longer.
const LARGE_UPLOAD: usize = 1 << 20;
const LARGE_UPLOAD_FACTOR: u32 = 4;
/// A host that has never answered is more likely mistyped than busy, so it gets only these attempts.
const FIRST_CONTACTS: u32 = 3;
const FIRST_CONTACT_PAUSE: Duration = Duration::from_millis(200);

pub(super) type BucketRegion = Arc<Mutex<Option<String>>>;

/// An extension of a request, which is set if any attempt at it may have had an effect.
#[derive(Clone, Default)]
pub(super) struct MayHaveLanded(pub Arc<AtomicBool>);

/// An extension of a request: headers to add, which are not signed.
#[derive(Clone)]
pub(super) struct MoreHeaders(pub HeaderMap);

#[derive(Debug, Clone)]
pub(super) struct Transport {
    client: reqwest::Client,
    stall_limit: Duration,
    has_answered: Arc<AtomicBool>,
    region: BucketRegion,
}

fn failed(kind: HttpErrorKind, message: String) -> HttpError {
    HttpError::new_boxed(kind, message.into())
}

fn stalled(limit: Duration) -> HttpError {
    failed(
        HttpErrorKind::Timeout,
        format!("the transfer stalled for {limit:?}; the storage option `timeout` sets that"),
    )
}

fn broken(error: reqwest::Error) -> HttpError {
    let kind = match () {
        _ if error.is_builder() || error.is_redirect() => HttpErrorKind::InvalidRequest,
        _ if error.is_connect() => HttpErrorKind::Connect,
        _ => HttpErrorKind::Interrupted,
    };
    // A URL may hold a signature.
    failed(kind, with_causes(&error.without_url()))
}

/// `body`, which sets `progress` to the present as it is sent.
fn watched(body: HttpRequestBody, progress: Arc<Mutex<Instant>>) -> reqwest::Body {
    if let Some(bytes) = body.as_bytes() {
        return bytes.clone().into();
    }
    let pieces =
        |bytes: Bytes| {
            let starts = (0..bytes.len()).step_by(PIECE_BYTES);
            stream::iter(starts.map(move |start| {
                Ok::<_, HttpError>(bytes.slice(start..bytes.len().min(start + PIECE_BYTES)))
            }))
        };
    let pieces = body.into_data_stream().map_ok(pieces).try_flatten();
    reqwest::Body::wrap_stream(pieces.inspect(move |_| *locked(&progress) = Instant::now()))
}

fn is_listing(request: &HttpRequest) -> bool {
    let mut pairs = request.uri().query().unwrap_or_default().split('&');
    request.method() == Method::GET && pairs.any(|pair| ["list-type=2", "comp=list"].contains(&pair))
}

impl Transport {
    pub fn new(client: reqwest::Client, stall_limit: Duration, region: BucketRegion) -> Self {
        Self { client, stall_limit, has_answered: Arc::default(), region }
    }

    /// Sends `request`, and waits for the head of its response.
    async fn start(&self, request: HttpRequest) -> Result<reqwest::Response, HttpError> {
        let (head, body) = request.into_parts();
        let limit =
            self.stall_limit * if body.content_length() < LARGE_UPLOAD { 1 } else { LARGE_UPLOAD_FACTOR };
        let progress = Arc::new(Mutex::new(Instant::now()));
        let url = reqwest::Url::parse(&head.uri.to_string())
            .map_err(|error| HttpError::new(HttpErrorKind::InvalidRequest, error))?;
        let mut request = reqwest::Request::new(head.method, url);
        *request.headers_mut() = head.headers;
        *request.body_mut() = Some(watched(body, progress.clone()));
        if let Some(MoreHeaders(more)) = head.extensions.get() {
            request.headers_mut().extend(more.clone());
        }
        let mut response = std::pin::pin!(self.client.execute(request));
        loop {
            let last = *locked(&progress);
            match timeout_at(last + limit, &mut response).await {
                Ok(response) => return response.map_err(broken),
                Err(_) if *locked(&progress) == last => return Err(stalled(limit)),
                Err(_) => {}
            }
        }
    }

    async fn reach(&self, request: HttpRequest) -> Result<reqwest::Response, HttpError> {
        if self.has_answered.load(Ordering::Relaxed) {
            return self.start(request).await;
        }
        let mut attempts = 0;
        loop {
            attempts += 1;
            match self.start(request.clone()).await {
                Err(error) if error.kind() == HttpErrorKind::Connect && attempts == FIRST_CONTACTS => {
                    return Err(HttpError::new(HttpErrorKind::Unknown, error));
                }
                Err(error) if error.kind() == HttpErrorKind::Connect => {
                    tokio::time::sleep(FIRST_CONTACT_PAUSE).await
                }
                outcome => return outcome.inspect(|_| self.has_answered.store(true, Ordering::Relaxed)),
            }
        }
    }

    fn note_region(&self, response: &reqwest::Response) {
        let region = response.headers().get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
        // It becomes part of a host's name.
        let is_region =
            |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        if let (301 | 307 | 400, Some(region)) = (response.status().as_u16(), region.filter(is_region)) {
            *locked(&self.region) = Some(region.into());
        }
    }

    async fn exchange(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_listing = is_listing(&request);
        let is_download = request.method() == Method::GET && !is_listing;
        let response = self.reach(request).await?;
        self.note_region(&response);
        let (mut head, body) = http::Response::from(response).into_parts();
        let limit = self.stall_limit;
        let frames = stream::try_unfold(body, move |mut body| async move {
            let frame = timeout(limit, body.frame()).await.map_err(|_| stalled(limit))?;
            Ok(frame.transpose().map_err(broken)?.map(|frame| (frame, body)))
        });
        let body = HttpResponseBody::new(StreamBody::new(frames));
        // object_store resumes a download that breaks off. Any other body is read here, where that can be retried.
        if is_download && head.status.is_success() {
            return Ok(HttpResponse::from_parts(head, body));
        }
        let mut body = body.bytes().await?;
        if is_listing && head.status.is_success() {
            body = without_foreign_keys(&body, |key| Path::parse(key).is_ok()).map_or(body, Bytes::from);
        }
        // S3's word for an upload that it gave up waiting for.
        if head.status == StatusCode::BAD_REQUEST
            && memchr::memmem::find(&body, b"<Code>RequestTimeout<").is_some()
        {
            head.status = StatusCode::REQUEST_TIMEOUT;
        }
        Ok(HttpResponse::from_parts(head, body.into()))
    }
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let doubt = request.extensions().get::<MayHaveLanded>().map(|doubt| doubt.0.clone());
        let is_read = request.method().is_safe();
        // Set first, as a request that is cancelled never comes back here.
        let was_in_doubt = doubt.as_ref().is_some_and(|doubt| doubt.swap(true, Ordering::Relaxed));
        let outcome = self.exchange(request).await;
        let was_turned_away = match &outcome {
            Ok(response) => response.status().is_client_error() || response.status().is_redirection(),
            Err(error) => !matches!(error.kind(), HttpErrorKind::Timeout | HttpErrorKind::Interrupted),
        };
        if let Some(doubt) = doubt.filter(|_| was_turned_away) {
            doubt.store(was_in_doubt, Ordering::Relaxed);
        }
        outcome.map_err(|error| match error.kind() {
            // object_store dare not repeat every write. We may: names are unique, and a commit knows its own root.
            HttpErrorKind::Timeout | HttpErrorKind::Interrupted if !is_read => {
                HttpError::new(HttpErrorKind::Request, error)
            }
            _ => error,
        })
    }
}
