//! A catalog that is a folder, local or on an object store, with a subfolder for each table.

use std::fmt;
use std::path::{Path, PathBuf};

use super::{Catalog, StoredPlace, TableNames, check_name};
use crate::base::{Error, Result};
use crate::io::{StorageOptions, storage_at};
use crate::table::TableOptions;

/// How many folders are looked into at once.
const PROBED_TOGETHER: usize = 256;

#[derive(Clone)]
pub(super) struct Directory {
    /// An absolute path or an object store's URL. Both take a name literally, which a `file://` URL would not.
    root: PathBuf,
}

impl Directory {
    pub fn new(location: &Path) -> Result<Self> {
        let storage = storage_at(location, &StorageOptions::new())?;
        let is_url = location.to_str().is_some_and(|text| text.contains("://"));
        Ok(Self { root: if is_url { storage.location().into() } else { std::path::absolute(location)? } })
    }

    pub fn enter(&mut self, namespace: &str) {
        self.root.push(namespace);
    }

    pub fn place(&self, name: &str) -> StoredPlace {
        (self.root.join(name), StorageOptions::new())
    }

    /// A page's token is its last name.
    pub fn list_page(
        &self,
        token: Option<&str>,
        limit: Option<usize>,
        catalog: &Catalog,
    ) -> Result<TableNames> {
        let storage = catalog.storage_at(&self.root)?;
        let mut folders = storage.folders()?;
        folders.retain(|name| check_name(name).is_ok() && Some(name.as_str()) > token);
        folders.sort();
        let context = catalog.context.for_storage(storage.is_remote());
        let limit = limit.unwrap_or(usize::MAX);
        let mut names = Vec::new();
        for group in folders.chunks(PROBED_TOGETHER.min(limit.saturating_add(1))) {
            let if_table =
                |name: &String| Ok(catalog.locate(name)?.options().exists()?.then(|| name.clone()));
            names.extend(context.map(group, if_table)?.into_iter().flatten());
            if names.len() > limit {
                names.truncate(limit);
                return Ok(TableNames { next: names.last().cloned(), names });
            }
        }
        Ok(TableNames { names, next: None })
    }

    /// A folder that is no table, or is a namespace too, is left alone.
    pub fn drop_table(&self, name: &str, catalog: &Catalog) -> Result<()> {
        if !catalog.locate(name)?.options().can_be_dropped()? {
            return Err(Error::not_found(format!("no table {name:?}")).at(self));
        }
        let table = self.root.join(name);
        let at = |path: &Path| catalog.storage_at(path);
        let folders = at(&table)?.folders()?;
        let mut branches = Vec::new();
        for folder in &folders {
            // A table's own folders hold only files, and its branches.
            let children = at(&table.join(folder))?.folders()?;
            if !children.iter().all(|child| TableOptions::is_branch_folder(folder, child)) {
                let message =
                    format!("{name:?} is also a namespace, which holds {folder:?}: drop that first");
                return Err(Error::invalid(message).at(self));
            }
            branches.extend(children);
        }
        let has_foreign_folder = !folders.iter().all(|folder| TableOptions::is_own_folder(folder));
        if catalog.locate(name)?.options().delete_own_files(has_foreign_folder, &branches)? {
            return Ok(());
        }
        at(&self.root)?.delete_folder(name)
    }
}

impl fmt::Display for Directory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root.display().fmt(f)
    }
}
