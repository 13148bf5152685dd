//! Catalogs: named tables in a folder, or behind a Lance Namespace REST server.

mod directory;
#[cfg(feature = "rest")]
mod rest;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::directory::Directory;
use crate::base::{Error, Result};
use crate::io::{Credentials, Storage, StorageOptions, storage_with};
use crate::runtime::Context;
use crate::table::{IntoBatches, Table, TableOptions};

/// The longest name that common file systems allow.
const MOST_NAME_BYTES: usize = 255;

/// A set of named tables. Cheap to clone; nothing is contacted until it is used.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// let catalog = pilum::Catalog::at(folder.path())?;
/// assert!(catalog.list()?.is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Catalog {
    backend: Backend,
    storage_options: StorageOptions,
    credentials: Option<Credentials>,
    context: Context,
}

#[derive(Clone)]
enum Backend {
    Directory(Directory),
    #[cfg(feature = "rest")]
    Rest(rest::Rest),
}

/// Some of a catalog's table names.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableNames {
    /// The names.
    pub names: Vec<String>,
    /// What to pass to [`Catalog::list_page`] for more; `None` on the last page.
    pub next: Option<String>,
}

/// Where a catalog keeps a table, and how to reach it.
#[derive(Clone)]
pub struct TablePlace {
    /// A path or a URL.
    pub location: PathBuf,
    /// The catalog's settings, over any that its server gives. They may hold credentials.
    pub storage_options: StorageOptions,
    /// What renews them: the catalog's callback, or the server that gave them.
    pub credentials: Option<Credentials>,
    context: Context,
}

impl TablePlace {
    /// Starts to open or write the table.
    pub fn options(&self) -> TableOptions {
        let options = Table::at(&self.location)
            .storage_options(self.storage_options.clone())
            .context(self.context.clone());
        self.credentials.iter().cloned().fold(options, TableOptions::credentials)
    }
}

/// A location, and the storage options that a server adds.
type StoredPlace = (PathBuf, StorageOptions);

/// Refuses a name that could lead out of the catalog, or to another table.
fn check_name(name: &str) -> Result<()> {
    let is_plain = !name.starts_with('.') && !name.contains(|c: char| c.is_control() || "/\\$".contains(c));
    if name.is_empty() || name.len() > MOST_NAME_BYTES || !is_plain {
        return Err(Error::invalid(format!(
            "{name:?} cannot be a name in a catalog: use 1 to {MOST_NAME_BYTES} bytes, with no leading dot, \
             slash, backslash, dollar sign or control character"
        )));
    }
    Ok(())
}

impl Catalog {
    /// The catalog at a folder (a path, `file://` or an object store's URL), or at a REST server (`http://` or `https://`).
    pub fn at(location: impl AsRef<Path>) -> Result<Self> {
        let location = location.as_ref();
        let backend =
            match location.to_str().filter(|url| url.starts_with("http://") || url.starts_with("https://")) {
                #[cfg(feature = "rest")]
                Some(url) => Backend::Rest(rest::Rest::new(url)?),
                #[cfg(not(feature = "rest"))]
                Some(_) => return Err(Error::unsupported("a REST catalog needs pilum's `rest` feature")),
                None => Backend::Directory(Directory::new(location)?),
            };
        Ok(Self {
            backend,
            storage_options: StorageOptions::new(),
            credentials: None,
            context: Context::default(),
        })
    }

    /// Adds settings for the object store that holds the tables. They win over any that a server gives.
    pub fn storage_options<K: Into<String>, V: Into<String>>(
        mut self,
        options: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        self.storage_options.extend(options.into_iter().map(|(key, value)| (key.into(), value.into())));
        self
    }

    /// Gets the credentials for that store from a callback, in place of any that a server gives.
    pub fn credentials(self, credentials: Credentials) -> Self {
        Self { credentials: Some(credentials), ..self }
    }

    /// Opens tables with these threads, memory budget and cache.
    pub fn context(self, context: Context) -> Self {
        Self { context, ..self }
    }

    /// Sends a header, such as `Authorization`, with each request to a REST server.
    #[cfg_attr(not(feature = "rest"), expect(unused_variables))]
    pub fn header(mut self, name: &str, value: &str) -> Result<Self> {
        match &mut self.backend {
            Backend::Directory(_) => Err(Error::invalid("only a REST catalog takes headers")),
            #[cfg(feature = "rest")]
            Backend::Rest(rest) => rest.add_header(name, value).map(|()| self),
        }
    }

    /// The catalog of a namespace within this one: a subfolder, or a REST namespace. Its first table creates it.
    pub fn namespace(mut self, name: &str) -> Result<Self> {
        check_name(name)?;
        match &mut self.backend {
            Backend::Directory(directory) => directory.enter(name),
            #[cfg(feature = "rest")]
            Backend::Rest(rest) => rest.enter(name),
        }
        Ok(self)
    }

    /// The names of all tables, in ascending order.
    pub fn list(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        let mut tokens = std::collections::HashSet::new();
        let mut page = self.list_page(None, None)?;
        loop {
            names.append(&mut page.names);
            let Some(token) = page.next else { break };
            if !tokens.insert(token.clone()) {
                return Err(Error::io("the listing repeats a page").at(self));
            }
            page = self.list_page(Some(&token), None)?;
        }
        names.sort();
        Ok(names)
    }

    /// Up to `limit` names, starting where the page that gave `token` ended.
    pub fn list_page(&self, token: Option<&str>, limit: Option<usize>) -> Result<TableNames> {
        if limit == Some(0) {
            return Err(Error::invalid("a page needs room for at least 1 name"));
        }
        match &self.backend {
            Backend::Directory(directory) => directory.list_page(token, limit, self),
            #[cfg(feature = "rest")]
            Backend::Rest(rest) => rest.list_page(token, limit),
        }
    }

    /// Creates a table that holds `data`. Fails if the name is taken.
    pub fn create<Form>(&self, name: &str, data: impl IntoBatches<Form>) -> Result<Table> {
        self.create_with(name, |place| place.options().write(data))
    }

    /// Reserves `name`, and has `write` make the table. If that fails, the name is free again.
    pub fn create_with<T>(&self, name: &str, write: impl FnOnce(TablePlace) -> Result<T>) -> Result<T> {
        check_name(name)?;
        match &self.backend {
            Backend::Directory(directory) => write(self.completed(name, directory.place(name))),
            #[cfg(feature = "rest")]
            Backend::Rest(rest) => write(self.completed(name, rest.declare(name)?)).inspect_err(|error| {
                if !matches!(error, Error::CommitUnknown(_) | Error::AlreadyExists(_)) {
                    // The write's own error matters more.
                    let _ = rest.drop_table(name);
                }
            }),
        }
    }

    /// Opens the latest version of a table.
    pub fn open(&self, name: &str) -> Result<Table> {
        self.locate(name)?.options().open()
    }

    /// Where a table is, for opening it with options.
    pub fn locate(&self, name: &str) -> Result<TablePlace> {
        check_name(name)?;
        Ok(self.completed(
            name,
            match &self.backend {
                Backend::Directory(directory) => directory.place(name),
                #[cfg(feature = "rest")]
                Backend::Rest(rest) => rest.describe(name)?,
            },
        ))
    }

    /// Deletes a table, with all its versions. In a folder catalog, files that pilum did not write stay.
    pub fn drop_table(&self, name: &str) -> Result<()> {
        check_name(name)?;
        match &self.backend {
            Backend::Directory(directory) => directory.drop_table(name, self),
            #[cfg(feature = "rest")]
            Backend::Rest(rest) => rest.drop_table(name),
        }
    }

    fn storage_at(&self, location: &Path) -> Result<Arc<dyn Storage>> {
        storage_with(location, &self.storage_options, self.credentials.as_ref())
    }

    fn completed(&self, name: &str, (location, mut storage_options): StoredPlace) -> TablePlace {
        #[cfg(feature = "cloud")]
        {
            let url = location.to_string_lossy();
            let has_callback = self.credentials.is_some();
            storage_options =
                crate::io::accepted_from_server(&url, storage_options, &self.storage_options, has_callback);
        }
        let credentials =
            self.credentials.clone().or_else(|| self.renewal(name, &location, &storage_options));
        storage_options.extend(self.storage_options.clone());
        TablePlace { location, storage_options, credentials, context: self.context.clone() }
    }

    /// If the credentials that a server has `offered` for a table expire, what asks it for new ones.
    fn renewal(&self, name: &str, location: &Path, offered: &StorageOptions) -> Option<Credentials> {
        let (catalog, name, location) = (self.clone(), name.to_owned(), location.to_owned());
        offered.contains_key(crate::io::EXPIRES_AT).then(|| {
            Credentials::from_fn(move || match catalog.locate(&name)? {
                place if place.location == location => Ok(place.storage_options),
                _ => Err(Error::not_found(format!("the table {name:?} was dropped or moved")).at(&catalog)),
            })
        })
    }
}

/// Its location, without credentials.
impl fmt::Display for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.backend {
            Backend::Directory(directory) => directory.fmt(f),
            #[cfg(feature = "rest")]
            Backend::Rest(rest) => rest.fmt(f),
        }
    }
}

impl fmt::Debug for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Catalog({self})")
    }
}

/// Leaves out the storage options, which may hold credentials.
impl fmt::Debug for TablePlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TablePlace").field("location", &self.location).finish_non_exhaustive()
    }
}
