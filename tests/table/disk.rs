//! A simulated disk that fails on request, loses power, and lets a rival commit at a chosen moment.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread::{self, ThreadId};

use bytes::Bytes;
use pilum::{Entry, Error, MemoryStorage, ReadFile, Result, Storage, WriteFile};

/// How the chosen operation fails.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    /// It has no effect.
    Once,
    /// It takes effect, though not durably, and still reports an error.
    AfterEffect,
    /// Neither it nor any later one has an effect.
    ForGood,
}

type Files = BTreeMap<String, Bytes>;
type Rival = Box<dyn FnOnce() + Send>;
type Publish = Box<dyn FnOnce(&str, &[u8]) -> Result<()> + Send>;

#[derive(Default)]
struct State {
    /// Each operation so far, and its path.
    log: Vec<(&'static str, String)>,
    fault: Option<(usize, Fault)>,
    /// What a power cut is sure to leave. A file that was never finished is empty.
    durable: Files,
    /// The files whose bytes programs see, though they have not been synced.
    unsynced: BTreeSet<String>,
    /// While cuts are being recorded: what the disk could hold after a cut before each operation.
    cuts: Option<(Vec<Files>, fastrand::Rng)>,
    on_publish: Option<Publish>,
    /// What runs before the operation with some number, of those that one thread makes.
    interruption: Option<(ThreadId, usize, Rival)>,
    is_remote: bool,
    copies_atomically: bool,
}

pub struct Disk {
    /// What running programs see.
    pub visible: MemoryStorage,
    /// Those of `visible`, which cannot list them.
    folders: Mutex<BTreeSet<String>>,
    state: Mutex<State>,
    this: Weak<Self>,
}

impl Disk {
    pub fn new() -> Arc<Self> {
        Self::holding(Files::new())
    }

    fn holding(durable: Files) -> Arc<Self> {
        let visible = MemoryStorage::new();
        durable.iter().for_each(|(path, bytes)| visible.replace(path, bytes).unwrap());
        let folders = Mutex::new(durable.keys().map(|path| folder_of(path).into()).collect());
        let state = Mutex::new(State { durable, ..State::default() });
        Arc::new_cyclic(|this| Self { visible, folders, state, this: this.clone() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// An independent disk with the same files.
    pub fn copy(&self) -> Arc<Self> {
        Self::holding(self.files())
    }

    pub fn files(&self) -> Files {
        let mut folders = self.folders.lock().unwrap().clone();
        folders.extend(["", "files", "jobs", "versions"].map(String::from));
        folders.iter().flat_map(|dir| self.files_in(dir)).collect()
    }

    /// The bytes in all its files.
    pub fn bytes(&self) -> usize {
        self.files().values().map(Bytes::len).sum()
    }

    pub fn files_in(&self, dir: &str) -> Files {
        let names = self.visible.list(dir, usize::MAX).unwrap().into_iter().map(|entry| entry.name);
        let paths = names.map(|name| if dir.is_empty() { name } else { format!("{dir}/{name}") });
        paths.filter_map(|path| Some((path.clone(), self.visible.read(&path).ok()?))).collect()
    }

    pub fn act_remote(&self) {
        self.state().is_remote = true;
    }

    /// Has a file that is written again take its name only once it is finished, as in a folder or a bucket.
    pub fn copy_atomically(&self) {
        self.state().copies_atomically = true;
    }

    /// The operations since the last call.
    pub fn take_log(&self) -> Vec<(&'static str, String)> {
        std::mem::take(&mut self.state().log)
    }

    /// Makes the operation with this number, counting from now, fail.
    pub fn fail(&self, number: usize, fault: Fault) {
        self.take_log();
        self.state().fault = Some((number, fault));
    }

    /// Ends the fault, and returns the operation that it struck.
    pub fn heal(&self) -> Option<&'static str> {
        let mut state = self.state();
        let (number, _) = state.fault.take()?;
        state.log.get(number).map(|(operation, _)| *operation)
    }

    /// Runs `work`, and returns the disks that a power cut at each of its operations could leave.
    pub fn cuts_during(&self, work: impl FnOnce()) -> Vec<Arc<Self>> {
        self.state().cuts = Some((Vec::new(), fastrand::Rng::with_seed(1)));
        work();
        let cuts = self.state().cuts.take().unwrap().0;
        cuts.into_iter().map(Self::holding).collect()
    }

    /// The disk after a power cut that loses all it can.
    pub fn after_cut(&self) -> Arc<Self> {
        Self::holding(self.state().durable.clone())
    }

    /// Has `publish` handle the next root that is put.
    pub fn on_publish(&self, publish: impl FnOnce(&str, &[u8]) -> Result<()> + Send + 'static) {
        self.state().on_publish = Some(Box::new(publish));
    }

    /// Runs `rival` at the last moment before the next root is put.
    pub fn race(&self, rival: impl FnOnce() + Send + 'static) {
        let disk = self.this.clone();
        self.on_publish(move |path, bytes| {
            rival();
            disk.upgrade().unwrap().put_if_absent(path, bytes)
        });
    }

    /// Whether the rival never got to run. It will not now.
    pub fn cancel_race(&self) -> bool {
        self.state().on_publish.take().is_some()
    }

    /// Runs `work`, and `rival` in the middle of it: before its operation with this number. Also returns whether
    /// there was such an operation.
    pub fn interrupted<T>(
        &self,
        number: usize,
        rival: impl FnOnce() + Send + 'static,
        work: impl FnOnce() -> T,
    ) -> (T, bool) {
        self.state().interruption = Some((thread::current().id(), number, Box::new(rival)));
        let output = work();
        (output, self.state().interruption.take().is_none())
    }

    /// Runs one operation: `effect` is what programs see, and `settle` what then becomes durable.
    fn operate<T>(
        &self,
        name: &'static str,
        path: &str,
        effect: impl FnOnce() -> Result<T>,
        settle: impl FnOnce(&mut Files),
    ) -> Result<T> {
        let is_due = |(thread, left, _): &mut (ThreadId, usize, _)| {
            *thread == thread::current().id() && std::mem::replace(left, left.saturating_sub(1)) == 0
        };
        let due = self.state().interruption.take_if(is_due);
        due.into_iter().for_each(|(_, _, rival)| rival());
        self.folders.lock().unwrap().insert(folder_of(path).into());
        let mut state = self.state();
        let State { log, fault, durable, cuts, .. } = &mut *state;
        if let Some((cuts, rng)) =
            cuts.as_mut().filter(|_| !matches!(name, "open" | "read" | "exists" | "list"))
        {
            // What was not synced may be lost in full, or in any part.
            let (visible, mut mixed) = (self.files(), Files::new());
            for path in visible.keys().chain(durable.keys()).collect::<BTreeSet<_>>() {
                mixed.extend(
                    (if rng.bool() { &visible } else { &*durable })
                        .get(path)
                        .map(|bytes| (path.clone(), bytes.clone())),
                );
            }
            cuts.extend([durable.clone(), mixed]);
        }
        let number = log.len();
        log.push((name, path.into()));
        let failure = Err(Error::Io(format!("{path}: no space left on the simulated disk").into()));
        match *fault {
            Some((at, Fault::Once)) if number == at => failure,
            Some((at, Fault::AfterEffect)) if number == at => effect().and(failure),
            Some((at, Fault::ForGood)) if number >= at => failure,
            _ => effect().inspect(|_| settle(durable)),
        }
    }
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

impl fmt::Debug for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("disk")
    }
}

impl Storage for Disk {
    fn location(&self) -> String {
        "disk".into()
    }

    fn is_remote(&self) -> bool {
        self.state().is_remote
    }

    fn open(&self, path: &str, len: Option<u64>) -> Result<Box<dyn ReadFile>> {
        self.operate("open", path, || self.visible.open(path, len), |_| ())
    }

    fn read(&self, path: &str) -> Result<Bytes> {
        self.operate("read", path, || self.visible.read(path), |_| ())
    }

    fn exists(&self, path: &str) -> Result<bool> {
        self.operate("exists", path, || self.visible.exists(path), |_| ())
    }

    fn create(&self, path: &str) -> Result<Box<dyn WriteFile>> {
        self.operate("create", path, || self.visible.put_if_absent(path, &[]), |_| ())?;
        Ok(Box::new(Writer { disk: self.this.upgrade().unwrap(), path: path.into(), bytes: Vec::new() }))
    }

    fn create_again(&self, path: &str) -> Result<Box<dyn WriteFile>> {
        if self.state().copies_atomically {
            let disk = self.this.upgrade().unwrap();
            return Ok(Box::new(Replacement(Writer { disk, path: path.into(), bytes: Vec::new() })));
        }
        self.delete(path)?;
        self.create(path)
    }

    fn put_if_absent(&self, path: &str, bytes: &[u8]) -> Result<()> {
        let publish = self.state().on_publish.take_if(|_| path.starts_with("versions/"));
        if let Some(publish) = publish {
            return publish(path, bytes);
        }
        let settle = |durable: &mut Files| _ = durable.insert(path.into(), Bytes::copy_from_slice(bytes));
        self.operate("put", path, || self.visible.put_if_absent(path, bytes), settle)
    }

    fn replace(&self, path: &str, bytes: &[u8]) -> Result<()> {
        let settle = |durable: &mut Files| _ = durable.insert(path.into(), Bytes::copy_from_slice(bytes));
        self.operate("replace", path, || self.visible.replace(path, bytes), settle)
    }

    fn sync_dir(&self, dir: &str) -> Result<()> {
        let unsynced = self.state().unsynced.clone();
        let settle = |durable: &mut Files| {
            durable.retain(|path, _| folder_of(path) != dir);
            for (path, bytes) in self.files_in(dir) {
                let kept = if unsynced.contains(&path) { Bytes::new() } else { bytes };
                durable.insert(path, kept);
            }
        };
        self.operate("sync_dir", dir, || Ok(()), settle)
    }

    fn list(&self, dir: &str, limit: usize) -> Result<Vec<Entry>> {
        self.operate("list", dir, || self.visible.list(dir, limit), |_| ())
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.operate("delete", path, || self.visible.delete(path), |_| ())
    }
}

struct Writer {
    disk: Arc<Disk>,
    path: String,
    bytes: Vec<u8>,
}

impl Writer {
    /// A file that was deleted while it was open stays deleted.
    fn show(&self) -> Result<()> {
        let visible = &self.disk.visible;
        if visible.exists(&self.path)? { visible.replace(&self.path, &self.bytes) } else { Ok(()) }
    }
}

impl WriteFile for Writer {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes.extend_from_slice(bytes);
        self.disk.operate("write", &self.path, || Ok(()), |_| ())
    }

    fn start_sync(&mut self) -> bool {
        if self.disk.is_remote() {
            return false;
        }
        self.disk.state().unsynced.insert(self.path.clone());
        self.show().is_ok()
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let Self { disk, path, bytes } = &*self;
        let settle = |durable: &mut Files| {
            durable.entry(path.clone()).and_modify(|old| *old = Bytes::copy_from_slice(bytes));
        };
        disk.operate("finish", path, || self.show(), settle)?;
        disk.state().unsynced.remove(path);
        Ok(())
    }
}

struct Replacement(Writer);

impl WriteFile for Replacement {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.write(bytes)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.0.disk.replace(&self.0.path, &self.0.bytes)
    }
}
