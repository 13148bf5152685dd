//! Keeps credentials out of messages, which servers and clients like to echo them into.

use std::fmt::Display;

use crate::base::sort;

/// Texts that must not be shown.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        // A message may show a stray newline escaped.
        let secret = secret.trim();
        if !secret.is_empty() {
            self.0.push(secret.into());
            // Longest first, as one secret may hold another.
            sort::sort_by_key(&mut self.0, |secret| std::cmp::Reverse(secret.len()));
        }
    }

    /// Adds the `user:password` of a URL that has one.
    #[cfg(feature = "cloud")]
    pub fn add_from_url(&mut self, url: &str) {
        if let Some((user, _)) = url.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@')) {
            self.add(user);
        }
    }

    pub fn hidden_in(&self, message: &impl Display) -> String {
        let message = message.to_string();
        // A refusal of a signature repeats the signed request, in text and in hexadecimal, whatever
        // the credentials' source was.
        let echo = ["<AWSAccessKeyId>", "<Token-0>", "<StringToSign>", "<CanonicalRequest>"];
        let end = echo.iter().filter_map(|tag| message.find(tag)).min().unwrap_or(message.len());
        self.0.iter().fold(message[..end].to_owned(), |message, secret| message.replace(secret, "<hidden>"))
    }
}
