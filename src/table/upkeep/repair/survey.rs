//! Finds all that is damaged, and puts back the single flipped bits of roots and footers on the way.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::base::{Control, Error, Result};
use crate::io::{FileRef, MemoryStorage, ReadRequest, Storage, Store, mend_footer, mend_one_bit};
use crate::table::manifest::{Newest, Retention, Root, versions};
use crate::table::upkeep::verify::damage;
use crate::table::version::Snapshot;

/// Bounds the tombstones that one repair writes for roots that are gone.
const MAX_MISSING_ROOTS: usize = 1 << 20;

pub(super) struct DamageSurvey {
    /// The newest version that is known to have existed.
    pub newest: u64,
    /// The newest version that loads.
    pub loaded: Arc<Snapshot>,
    /// The older kept versions that load, newest first.
    pub older: Vec<u64>,
    /// The kept versions that do not, ascending.
    pub unloadable: Vec<u64>,
    pub steps: Vec<String>,
    /// Whether each file is damaged.
    files: HashMap<FileRef, bool>,
}

/// Reads roots and files, mending what it can.
struct Mender<'a> {
    store: Store,
    /// Where mended files go: back in their place or, in a dry run, into memory.
    target: Arc<dyn Storage>,
    files: HashMap<FileRef, bool>,
    steps: Vec<String>,
    control: &'a Control,
}

impl DamageSurvey {
    pub fn new(store: &Store, is_dry_run: bool, control: &Control) -> Result<Self> {
        let memory = MemoryStorage::new();
        let (store, target): (_, Arc<dyn Storage>) = match is_dry_run {
            true => (store.unexplained().mended_by(&memory), Arc::new(memory)),
            false => (store.unexplained(), store.storage().clone()),
        };
        let found = Newest::find(&store)?;
        let newest = found.lost.unwrap_or(found.version);
        if newest == 0 {
            return Err(versions::no_table(&store));
        }
        let listed: BTreeSet<_> = versions::list(&store)?.into_iter().map(|(version, _)| version).collect();
        let mut current = Snapshot::empty(store.clone())?;
        let mut mender = Mender { store, target, files: HashMap::new(), steps: Vec::new(), control };
        // The versions that load, and the tombstones.
        let mut settled = BTreeSet::new();
        let mut older = Vec::new();
        let mut loaded: Option<(Arc<Snapshot>, Retention)> = None;
        for (done, &version) in (1..).zip(listed.range(..=newest).rev()) {
            control.check()?;
            control.progress("checking versions", done, listed.len() as u64);
            if loaded.as_ref().is_some_and(|(_, retention)| !retention.keeps(version)) {
                continue;
            }
            let Some(root) = mender.root(version)? else { continue };
            if root.expired {
                settled.insert(version);
                continue;
            }
            root.parts.iter().try_for_each(|part| mender.check(part))?;
            let Ok(snapshot) = damage(current.at_root(root))? else { continue };
            current = snapshot;
            current.file_refs().try_for_each(|file| mender.check(file))?;
            let is_foreign = match &loaded {
                Some((loaded, _)) => current.root().table != loaded.root().table,
                None => mender.has_strayed(&current, &listed),
            };
            if is_foreign {
                continue;
            }
            settled.insert(version);
            if loaded.is_some() {
                older.push(version);
            } else {
                current.cleanup_files().try_for_each(|file| mender.check(file))?;
                current
                    .manifest
                    .ancestors()?
                    .values()
                    .try_for_each(|ancestor| mender.check(&ancestor.copy))?;
                loaded = Some((current.clone(), current.manifest.retention()?));
            }
        }
        let Some((loaded, retention)) = loaded else {
            return Err(Error::corrupt("no version can be loaded; restore the table from a backup")
                .at_path(mender.store.storage().location()));
        };
        let unloadable = retention.kept(newest).filter(|version| !settled.contains(version));
        let unloadable: Vec<_> = unloadable.take(MAX_MISSING_ROOTS).collect();
        let old = &unloadable[..unloadable.partition_point(|&version| version < loaded.version)];
        if let [first, ..] = old {
            let count = old.len();
            mender
                .steps
                .push(format!("expire {count} old version(s) that cannot be loaded, from {first} on"));
        }
        Ok(Self { newest, loaded, older, unloadable, steps: mender.steps, files: mender.files })
    }

    pub fn is_damaged(&self, file: &FileRef) -> bool {
        self.files.get(file) == Some(&true)
    }
}

impl Mender<'_> {
    /// The root of `version`, if it can be had.
    fn root(&mut self, version: u64) -> Result<Option<Root>> {
        if let Ok(root) = damage(versions::read_root(&self.store, version))? {
            return Ok(Some(root));
        }
        let path = versions::path(version);
        let Ok(mut bytes) = damage(self.store.storage().read(&path).map(Vec::from))? else { return Ok(None) };
        let root = mend_one_bit(&mut bytes, crc32fast::hash)
            .then(|| Root::from_bytes(bytes.clone().into(), version));
        let Some(Ok(root)) = root else { return Ok(None) };
        self.put_back(&path, &bytes)?;
        Ok(Some(root))
    }

    /// Whether it is a root of another table that came without its files.
    fn has_strayed(&self, snapshot: &Snapshot, listed: &BTreeSet<u64>) -> bool {
        let older =
            listed.range(..snapshot.version).map(|&version| versions::read_root(&self.store, version));
        snapshot.file_refs().any(|file| self.files[file])
            && older.flatten().any(|root| root.table != snapshot.root().table)
    }

    fn check(&mut self, file: &FileRef) -> Result<()> {
        if self.files.contains_key(file) {
            return Ok(());
        }
        let mut is_damaged = damage(self.store.verify(file, self.control))?.is_err();
        if is_damaged
            && damage(self.store.open(file))?.is_err()
            && let Ok(mut bytes) = damage(self.read_whole(file))?
            && mend_footer(&mut bytes, file)
        {
            self.put_back(&file.path(), &bytes)?;
            is_damaged = damage(self.store.verify(file, self.control))?.is_err();
        }
        self.files.insert(*file, is_damaged);
        Ok(())
    }

    /// Nothing if it has another length than it should.
    fn read_whole(&self, file: &FileRef) -> Result<Vec<u8>> {
        let open = self.store.storage().open(&file.path(), None)?;
        if open.size() != file.len {
            return Ok(Vec::new());
        }
        let mut bytes = vec![0; file.len as usize];
        open.read(&mut [ReadRequest { offset: 0, buffer: &mut bytes }])?;
        Ok(bytes)
    }

    fn put_back(&mut self, path: &str, bytes: &[u8]) -> Result<()> {
        self.steps.push(format!("put back a flipped bit in {path}"));
        self.target.replace(path, bytes)
    }
}
