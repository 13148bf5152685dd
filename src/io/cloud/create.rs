//! Creating a key only if it is absent, which is all that keeps two writers from committing one version.

use std::sync::atomic::Ordering;

use object_store::{HeaderMap, HeaderValue, PutMode, PutOptions, PutPayload};

use super::transport::{MayHaveLanded, MoreHeaders};
use super::{CloudStorage, Object};
use crate::base::{Error, Reason, Result};
use crate::io::{Storage, temporary_name};

/// A way to put a key that fails if it exists.
#[derive(Clone, Copy)]
pub(super) enum PutCondition {
    /// `If-None-Match: *`, or Google's `x-goog-if-generation-match: 0`.
    Standard,
    /// Alibaba OSS has a header of its own, which it ignores in a bucket with versioning.
    Alibaba,
}

impl PutCondition {
    pub fn put(self, object: &Object, bytes: &[u8]) -> Result<()> {
        let mut options = PutOptions::default();
        let doubt = MayHaveLanded::default();
        options.extensions.insert(doubt.clone());
        match self {
            Self::Standard => options.mode = PutMode::Create,
            Self::Alibaba => {
                let mut headers = HeaderMap::new();
                headers.insert("x-oss-forbid-overwrite", HeaderValue::from_static("true"));
                options.extensions.insert(MoreHeaders(headers));
            }
        }
        let (options, payload) = (&options, &PutPayload::from(bytes.to_vec()));
        let put = object.request(|service, key| async move {
            service.put_opts(&key, payload.clone(), options.clone()).await
        });
        match put {
            Ok(_) => Ok(()),
            Err(error @ Error::AlreadyExists(_)) => Err(error),
            Err(error) if doubt.0.load(Ordering::Relaxed) => Err(error),
            Err(error) => Err(error.because(Reason::NotApplied)),
        }
    }

    /// `None` if it refuses to overwrite `existing`, else what it does instead.
    fn flaw(self, existing: &Object) -> Result<Option<String>> {
        match self.put(existing, &[0]) {
            Err(Error::AlreadyExists(_)) => Ok(None),
            Ok(()) => Ok(Some("it ignores the condition".into())),
            Err(Error::Unsupported(cause)) => Ok(Some(cause.to_string())),
            Err(error) => Err(error),
        }
    }
}

impl CloudStorage {
    /// The way that works on this store. Some ignore the condition without a word, so it is tried, once in a process.
    pub(super) fn condition(&self) -> Result<PutCondition> {
        let find = || {
            let known = self.bucket.client()?.connections.condition();
            if let Some(known) = known.get() {
                return Ok(*known);
            }
            let path = temporary_name()?;
            self.replace(&path, &[0])?;
            let found = self.try_conditions(&self.object(&path)?);
            // If it stays, a table's cleanup gets it.
            let _ = self.delete(&path);
            found.map(|found| *known.get_or_init(|| found))
        };
        find().map_err(|error: Error| error.because(Reason::NotApplied))
    }

    fn try_conditions(&self, existing: &Object) -> Result<PutCondition> {
        let Some(flaw) = PutCondition::Standard.flaw(existing)? else { return Ok(PutCondition::Standard) };
        if PutCondition::Alibaba.flaw(existing)?.is_none() {
            return Ok(PutCondition::Alibaba);
        }
        let refusal = format!(
            "this store cannot create a file only if it is absent, so racing writers would lose commits ({flaw})"
        );
        Err(Error::unsupported(refusal).at_path(&self.url))
    }
}
