//! Opens the tables that statements name by their paths.

use std::fmt;
use std::sync::{Mutex, PoisonError};

use pilum::{Context, Result, StorageOptions, Table, TableOptions, VersionRef};

/// How many handles are kept. Each holds its files open.
const KEPT: usize = 16;

/// How table functions reach tables. By default, with the shared context and the environment's credentials.
#[derive(Default)]
pub struct Tables {
    storage_options: StorageOptions,
    context: Option<Context>,
    /// The latest first. A handle that was used before has its files' metadata loaded.
    recent: Mutex<Vec<Table>>,
}

impl Tables {
    /// Opens tables with these settings.
    pub fn new(storage_options: StorageOptions, context: Option<Context>) -> Self {
        Self { storage_options, context, recent: Mutex::default() }
    }

    /// The table at `path`, with the settings.
    pub fn at(&self, path: &str) -> TableOptions {
        let options = Table::at(path).storage_options(self.storage_options.clone());
        self.context.iter().cloned().fold(options, TableOptions::context)
    }

    pub(crate) fn open(
        &self,
        path: &str,
        version: Option<VersionRef>,
        branch: Option<String>,
    ) -> Result<Table> {
        let options = branch.into_iter().fold(self.at(path), TableOptions::branch);
        let opened = version.into_iter().fold(options, TableOptions::version).open()?;
        let identity = |table: &Table| {
            (table.version_id(), table.is_pinned(), table.branch_name().to_owned(), table.location())
        };
        let wanted = identity(&opened);
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        let known =
            recent.iter().position(|table| table.version_id() == wanted.0 && identity(table) == wanted);
        let table = known.map_or(opened, |place| recent.remove(place));
        recent.truncate(KEPT - 1);
        recent.insert(0, table.clone());
        Ok(table)
    }
}

impl fmt::Debug for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tables").finish_non_exhaustive()
    }
}
