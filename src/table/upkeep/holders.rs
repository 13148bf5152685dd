//! Which other branches hold what one has removed, so that purging it erases nothing yet.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::base::{Control, Result};
use crate::table::Table;
use crate::table::branch::{BranchHeads, BranchList, for_each_kept};
use crate::table::history::Alignment;
use crate::table::version::{Fragment, Fragments, Snapshot};

impl Table {
    /// The names of the other branches whose files hold rows or columns that this version has removed.
    ///
    /// A branch holds those of its kept versions, and those of the version that a merge would start from. So it lets
    /// go when it is dropped, or else once it is purged, merged and cleaned up.
    pub fn branches_holding_removed(&self) -> Result<Vec<String>> {
        self.refuse_in_transaction("list the branches")?;
        let ours = &self.snapshot;
        if BranchList::of(&ours.store, ours.root().family())?.live().next().is_none() {
            return Ok(Vec::new());
        }
        let heads = BranchHeads::load(ours)?;
        let mut holders = BTreeSet::<u64>::new();
        for shared in heads.bases()? {
            if holds_removed(&shared.loaded, &shared.loaded.fragments, ours, &self.control)? {
                // Where it is a base of ours, any others share it only because they descend from us.
                let is_ours = |pair: &&[u64; 2]| pair.contains(&ours.store.branch_id());
                let has_ours = shared.pairs.iter().any(|pair| is_ours(&pair));
                holders.extend(shared.pairs.iter().filter(|pair| !has_ours || is_ours(pair)).flatten());
            }
        }
        for head in heads.heads.iter().filter(|head| head.store.branch_id() != ours.store.branch_id()) {
            let mut holds = holders.contains(&head.store.branch_id());
            let mut before = Fragments::default();
            for_each_kept(head, &head.manifest.retention()?, 0, &self.control, |version| {
                let unseen = version
                    .fragments
                    .iter()
                    .filter(|fragment| !is_among(fragment, &before))
                    .cloned()
                    .collect();
                holds = holds || holds_removed(version, &unseen, ours, &self.control)?;
                before = version.fragments.clone();
                Ok(())
            })?;
            holders.extend(holds.then_some(head.store.branch_id()));
        }
        holders.remove(&ours.store.branch_id());
        let names = holders.into_iter().filter_map(|id| Some(heads.get(id)?.store.branch_name().to_owned()));
        Ok(names.collect::<BTreeSet<_>>().into_iter().collect())
    }
}

fn is_among(fragment: &Fragment, others: &Fragments) -> bool {
    others.starting_at(fragment.span().start).is_some_and(|other| other.record() == fragment.record())
}

/// Whether `version` has a column, or its `fragments` store a row, that `ours` once had and has no longer.
fn holds_removed(
    version: &Arc<Snapshot>,
    fragments: &Fragments,
    ours: &Arc<Snapshot>,
    control: &Control,
) -> Result<bool> {
    let both = Alignment::new(version, ours)?;
    if (0..version.field_ids.len()).any(|place| both.knows_column(place) && both.column(place).is_none()) {
        return Ok(true);
    }
    let stored: Fragments =
        fragments.iter().map(|fragment| fragment.with_deletions(Default::default())).collect();
    Ok(!both.to_right.known(&stored.minus_through(&ours.fragments, &both.to_right, control)?).is_empty())
}
