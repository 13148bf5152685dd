//! Puts a damaged table right, from the smallest damage outward.
//!
//! First flipped bits in metadata are put back, which restores files as they were. Then one new version replaces
//! what is still damaged: column files by their readable rows, and index segments by new ones. Only if the newest
//! version cannot be loaded at all does the table go back to an older one.

mod branch_list;
mod salvage;
mod survey;

use std::collections::HashSet;
use std::sync::Arc;

use self::branch_list::mended_list;
use self::salvage::Salvage;
use self::survey::DamageSurvey;
use super::cleanup::write_tombstone;
use crate::base::{Control, Error, Result};
use crate::table::Table;
use crate::table::branch::on_branch;
use crate::table::commit::{Published, publish, seal_draft};
use crate::table::draft::Draft;
use crate::table::indexing::cover;
use crate::table::manifest::Cleanup;
use crate::table::open::TableOptions;
use crate::table::version::{SegmentEntry, Snapshot, name_of};

/// A root that cannot be read may have taken any number of ids, so a repair skips this many for each.
const SKIPPED_ROW_IDS: u64 = 1 << 32;
const SKIPPED_FIELD_IDS: u32 = 1 << 17;

/// Repairs a table. Made by [`TableOptions::repairing`].
///
/// It reads every file of every kept version, and never drops a row that can still be read, from the latest
/// version or from an older one's files. Where rows or the newest versions must go, it fails with
/// [`Error::Corrupt`] and says how many, unless [`lose_rows`](Self::lose_rows) allows that.
///
/// It repairs every branch, unless [one is named](TableOptions::branch).
#[derive(Debug, Clone)]
#[must_use = "nothing is repaired until it is run"]
pub struct Repair {
    table: TableOptions,
    lose_rows: bool,
    dry_run: bool,
}

/// What a repair did, or would do.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Repaired {
    /// The latest version. After a dry run, the newest one that loads.
    pub table: Table,
    /// Each step, as a sentence. There are none if the table was whole.
    pub steps: Vec<String>,
    /// How many rows of the latest version could not be read, summed over the branches.
    pub lost_rows: u64,
    /// How many of the newest versions could not be loaded, and are lost with their changes.
    pub lost_versions: u64,
}

/// Some of the steps of a repair, and the rows that they give up.
#[derive(Clone, Default, PartialEq)]
struct Work {
    steps: Vec<String>,
    lost_rows: u64,
}

impl Repair {
    pub(crate) fn new(table: TableOptions) -> Self {
        Self { table, lose_rows: false, dry_run: false }
    }

    /// Whether rows and versions that cannot be read may be given up. By default they may not.
    pub fn lose_rows(self, lose_rows: bool) -> Self {
        Self { lose_rows, ..self }
    }

    /// Whether only to report what it would take, with any loss, and to change nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Makes the repair.
    pub fn run(self) -> Result<Repaired> {
        let blank = self.table.blank()?;
        let mut done = self.run_on(&blank)?;
        if self.table.names_branch() {
            return Ok(done);
        }
        let store = &blank.snapshot.store;
        let list = mended_list(store, done.table.snapshot.root().table, self.dry_run, &mut done.steps)?;
        for label in list.live() {
            let store = store.on_branch(Some(label));
            let branch = Table::on(Snapshot::empty(store.clone())?, &blank.control);
            let repaired = self.run_on(&branch).map_err(|error| on_branch(&store, error))?;
            done.steps
                .extend(repaired.steps.iter().map(|step| format!("on the branch {:?}, {step}", label.name)));
            done.lost_rows += repaired.lost_rows;
            done.lost_versions += repaired.lost_versions;
        }
        Ok(done)
    }

    /// Repairs the branch on whose version 0 `blank` is.
    fn run_on(&self, blank: &Table) -> Result<Repaired> {
        let control = &blank.control;
        let survey = Arc::new(DamageSurvey::new(&blank.snapshot.store, self.dry_run, control)?);
        let base = survey.loaded.clone();
        let lost_versions = survey.newest - base.version;
        let mut work = Work { steps: survey.steps.clone(), lost_rows: 0 };
        if lost_versions > 0 {
            work.steps.push(format!(
                "go back to version {}, with {} rows, and lose the changes of {lost_versions} later version(s)",
                base.version,
                base.fragments.live_rows(),
            ));
        }
        let report = |Work { steps, lost_rows }, latest| {
            Ok(Repaired { table: Table::on(latest, &Control::default()), steps, lost_rows, lost_versions })
        };
        if self.dry_run || !self.lose_rows && lost_versions > 0 {
            work.add(replace_damaged(&mut Draft::new(base.clone(), &base.store, control), &survey, false)?);
            return if self.dry_run { report(work, base) } else { Err(work.refusal(lost_versions, &base)) };
        }
        if lost_versions > 0 {
            commit_again(&base, survey.newest, control)?;
        }
        let mut table = blank.clone();
        table.refresh()?;
        let shared = survey.clone();
        let lose_rows = self.lose_rows;
        work.add(table.commit("repair", |_| {
            Ok(move |draft: &mut Draft| match replace_damaged(draft, &shared, true)? {
                work if work.lost_rows > 0 && !lose_rows => Err(work.refusal(0, draft)),
                work => Ok(work),
            })
        })?);
        survey.unloadable.iter().try_for_each(|&version| write_tombstone(&table.snapshot, version))?;
        for step in &work.steps {
            tracing::warn!(table = table.location(), "repair: {step}");
        }
        report(work, table.snapshot)
    }
}

impl Work {
    fn add(&mut self, other: Self) {
        self.steps.extend(other.steps);
        self.lost_rows += other.lost_rows;
    }

    fn refusal(&self, lost_versions: u64, table: &Snapshot) -> Error {
        const LISTED_STEPS: usize = 10;
        let loss = match lost_versions {
            0 => format!("{} row(s)", self.lost_rows),
            versions if self.lost_rows == 0 => format!("{versions} version(s)"),
            versions => format!("{versions} version(s) and {} more row(s)", self.lost_rows),
        };
        Error::corrupt(format!(
            "a repair would lose {loss}. Restore the files from a backup, drop the damaged columns, or allow the loss \
             with `lose_rows`. It would {}",
            self.steps[self.steps.len().saturating_sub(LISTED_STEPS)..].join("; ")
        ))
        .at_path(table.store.storage().location())
    }
}

/// Takes the damaged files out of `draft`. Unless it `writes`, it only finds out what that would take.
fn replace_damaged(draft: &mut Draft, survey: &DamageSurvey, writes: bool) -> Result<Work> {
    let mut done = Salvage::new(survey, writes).run(draft)?;

    let is_damaged = |segment: &SegmentEntry| {
        segment.model.iter().chain([&segment.file]).any(|file| survey.is_damaged(file))
    };
    let mut emptied = HashSet::new();
    for entry in draft.indexes.iter().filter(|entry| entry.segments.iter().any(is_damaged)) {
        emptied.insert(entry.id);
        done.steps.push(format!(
            "rebuild the {} index of {}",
            entry.index.name(),
            name_of(&draft.indexed(entry)?)
        ));
    }
    if writes && !emptied.is_empty() {
        draft
            .edit()
            .indexes
            .iter_mut()
            .for_each(|entry| entry.segments.retain(|segment| !is_damaged(segment)));
        let segments = cover(draft, |entry| emptied.contains(&entry.id))?;
        draft.add_segments(&segments);
    }

    if draft.base.cleanup_files().any(|file| survey.is_damaged(file)) {
        done.steps.push("forget the damaged notes of the last cleanup".into());
        draft.root.cleanup = Some(Cleanup { version: draft.root.version, ..Cleanup::default() });
    }
    draft.root.repaired_at = draft.root.version;
    draft.root.upkeep_failure = None;
    Ok(done)
}

/// Publishes the contents of `base` as the version after `newest`, whose root may be unreadable.
fn commit_again(base: &Arc<Snapshot>, newest: u64, control: &Control) -> Result<()> {
    let mut draft = Draft::new(base.clone(), &base.store, control);
    let skipped = u32::try_from(newest - base.version).unwrap_or(u32::MAX).min(1 << 10);
    draft.root.version = newest + 1;
    draft.root.operation = "repair".into();
    draft.root.next_field_id += skipped * SKIPPED_FIELD_IDS;
    draft.replace_all(base);
    draft.edit().next_row_id += u64::from(skipped) * SKIPPED_ROW_IDS;
    let next = seal_draft(&draft)?.expect("replacing everything is a change");
    base.store.sync_files()?;
    match publish(base, &next, &base.store, None, control)? {
        Published::Ours => Ok(()),
        Published::Theirs => Err(base.conflict("another writer committed during the repair")),
    }
}

impl TableOptions {
    /// Starts to put a damaged table right, with options.
    pub fn repairing(self) -> Repair {
        Repair::new(self)
    }

    /// Puts a damaged table right, if that loses no row, and opens it. See [`Repair`].
    pub fn repair(self) -> Result<Table> {
        Ok(self.repairing().run()?.table)
    }
}
