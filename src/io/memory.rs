//! Storage in memory.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use bytes::Bytes;

use super::{Entry, ReadFile, ReadRequest, Storage, WriteFile};
use crate::base::{Error, Result, locked};
use crate::runtime::aligned_copy;

const LOCATION: &str = "memory:";

/// Files that last as long as any clone of this value.
#[derive(Clone, Default)]
pub struct MemoryStorage {
    files: Arc<Mutex<BTreeMap<String, (Bytes, SystemTime)>>>,
}

impl MemoryStorage {
    /// An empty folder.
    pub fn new() -> Self {
        Self::default()
    }
}

impl fmt::Debug for MemoryStorage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(LOCATION)
    }
}

impl Storage for MemoryStorage {
    fn location(&self) -> String {
        LOCATION.into()
    }

    fn open(&self, path: &str, _: Option<u64>) -> Result<Box<dyn ReadFile>> {
        Ok(Box::new(InMemory(self.read(path)?)))
    }

    fn read(&self, path: &str) -> Result<Bytes> {
        let found = locked(&self.files).get(path).map(|(bytes, _)| bytes.clone());
        found.ok_or_else(|| Error::not_found(format!("{LOCATION}/{path}: no such file")))
    }

    fn exists(&self, path: &str) -> Result<bool> {
        Ok(locked(&self.files).contains_key(path))
    }

    fn create(&self, path: &str) -> Result<Box<dyn WriteFile>> {
        self.put_if_absent(path, &[])?;
        Ok(Box::new(Growing { storage: self.clone(), path: path.into(), bytes: Vec::new() }))
    }

    fn create_again(&self, path: &str) -> Result<Box<dyn WriteFile>> {
        Ok(Box::new(Growing { storage: self.clone(), path: path.into(), bytes: Vec::new() }))
    }

    fn put_if_absent(&self, path: &str, bytes: &[u8]) -> Result<()> {
        let mut files = locked(&self.files);
        if files.contains_key(path) {
            return Err(Error::already_exists(format!("{LOCATION}/{path}: the file exists")));
        }
        files.insert(path.into(), (aligned_copy(bytes), SystemTime::now()));
        Ok(())
    }

    fn replace(&self, path: &str, bytes: &[u8]) -> Result<()> {
        locked(&self.files).insert(path.into(), (aligned_copy(bytes), SystemTime::now()));
        Ok(())
    }

    fn sync_dir(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn list(&self, dir: &str, limit: usize) -> Result<Vec<Entry>> {
        let prefix = if dir.is_empty() { String::new() } else { format!("{dir}/") };
        let files = locked(&self.files);
        let below = files.range(prefix.clone()..).map_while(|(path, (bytes, modified))| {
            Some(Entry {
                name: path.strip_prefix(&prefix)?.into(),
                len: bytes.len() as u64,
                modified: *modified,
            })
        });
        Ok(below.filter(|entry| !entry.name.contains('/')).take(limit).collect())
    }

    fn delete(&self, path: &str) -> Result<()> {
        locked(&self.files).remove(path);
        Ok(())
    }
}

struct Growing {
    storage: MemoryStorage,
    path: String,
    bytes: Vec<u8>,
}

impl WriteFile for Growing {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.storage.replace(&self.path, &self.bytes)
    }
}

/// A whole file, aligned.
pub(super) struct InMemory(Bytes);

impl InMemory {
    pub fn copy_of(bytes: &[u8]) -> Self {
        Self(aligned_copy(bytes))
    }
}

impl ReadFile for InMemory {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn contents(&self) -> Option<&Bytes> {
        Some(&self.0)
    }

    fn read(&self, requests: &mut [ReadRequest<'_>]) -> Result<()> {
        for ReadRequest { offset, buffer } in requests {
            let bytes = self.0.get(*offset as usize..).and_then(|rest| rest.get(..buffer.len()));
            buffer.copy_from_slice(bytes.ok_or_else(|| Error::io("a read passes the end of the file"))?);
        }
        Ok(())
    }
}
