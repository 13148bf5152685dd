//! Writes one object: by one request if it is small, else in parts that travel while the rest is encoded.

use std::collections::VecDeque;

use object_store::multipart::PartId;
use object_store::{MultipartId, PutPayload};
use tokio::task::JoinHandle;

use super::{Object, reactor};
use crate::base::Result;
use crate::io::WriteFile;

/// Equal sizes, as R2 demands. With S3's 10,000 parts, a file can reach 156 GiB.
const PART_BYTES: usize = 16 << 20;
const PARTS_IN_FLIGHT: usize = 4;

pub(super) struct Upload {
    object: Object,
    part: Vec<u8>,
    len: u64,
    /// While an upload in parts is open.
    id: Option<MultipartId>,
    stored: Vec<PartId>,
    in_flight: VecDeque<JoinHandle<Result<PartId>>>,
}

impl Upload {
    pub fn new(object: Object) -> Self {
        Self { object, part: Vec::new(), len: 0, id: None, stored: Vec::new(), in_flight: VecDeque::new() }
    }

    fn send_part(&mut self) -> Result<()> {
        let id = match &mut self.id {
            Some(id) => id,
            none => none.insert(
                self.object.request(|service, key| async move { service.create_multipart(&key).await })?,
            ),
        }
        .clone();
        let client = self.object.bucket.client()?.clone();
        let key = self.object.key.clone();
        let number = self.stored.len() + self.in_flight.len();
        let payload = PutPayload::from(std::mem::take(&mut self.part));
        self.in_flight.push_back(reactor::runtime()?.spawn(async move {
            let (key, id, payload) = (&key, &id, &payload);
            client
                .send(|service| async move { service.put_part(key, id, number, payload.clone()).await })
                .await
        }));
        self.wait_until_in_flight(PARTS_IN_FLIGHT)
    }

    fn wait_until_in_flight(&mut self, most: usize) -> Result<()> {
        while self.in_flight.len() > most {
            let oldest = &mut self.in_flight[0];
            self.stored.push(self.object.wait(async { oldest.await.map_err(reactor::abandoned)? })?);
            self.in_flight.pop_front();
        }
        Ok(())
    }
}

impl WriteFile for Upload {
    fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.len += bytes.len() as u64;
        while let Some((head, rest)) = bytes.split_at_checked(PART_BYTES - self.part.len()) {
            self.part.extend_from_slice(head);
            self.send_part()?;
            self.part.reserve_exact(PART_BYTES);
            bytes = rest;
        }
        self.part.extend_from_slice(bytes);
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        let Some(id) = &self.id.clone() else {
            return self.object.put(std::mem::take(&mut self.part)).map(drop);
        };
        if !self.part.is_empty() {
            self.send_part()?;
        }
        self.wait_until_in_flight(0)?;
        let parts = &self.stored;
        let completed = self
            .object
            .request(|service, key| async move { service.complete_multipart(&key, id, parts.clone()).await });
        // If a reply was lost, the request that was repeated found the upload over.
        if completed.is_ok() || self.object.size().ok() == Some(self.len) {
            self.id = None;
            return Ok(());
        }
        completed.map(drop)
    }
}

/// The parts of an upload that is neither completed nor aborted are billed, and are in no listing.
impl Drop for Upload {
    fn drop(&mut self) {
        self.in_flight.iter().for_each(JoinHandle::abort);
        if let Some(id) = &self.id {
            let _ =
                self.object.request(|service, key| async move { service.abort_multipart(&key, id).await });
        }
    }
}
