//! Gathers the conflicts of a merge, and says who wins them.

use roaring::RoaringTreemap;

use super::sides::MergeSide;
use crate::base::Result;
use crate::table::version::Snapshot;

/// How many rows one conflict spells out, and how many conflicts one error does.
const LISTED: usize = 10;

pub(super) struct Conflicts {
    prefer: Option<MergeSide>,
    /// Those that a side can win, and those that none can.
    open: Vec<String>,
    stuck: Vec<String>,
}

impl Conflicts {
    pub fn new(prefer: Option<MergeSide>) -> Self {
        Self { prefer, open: Vec::new(), stuck: Vec::new() }
    }

    /// Without a choice, the merge goes on as if ours won, to find the other conflicts.
    pub fn winner(&self) -> MergeSide {
        self.prefer.unwrap_or(MergeSide::Ours)
    }

    /// Notes a conflict, and returns its winner.
    pub fn settle(&mut self, sentence: String) -> MergeSide {
        self.open.push(sentence);
        self.winner()
    }

    /// Notes a conflict that only `side` can win.
    pub fn settle_for(&mut self, side: MergeSide, sentence: String) {
        if self.prefer == Some(side.other()) { self.refuse(sentence) } else { self.open.push(sentence) }
    }

    /// Notes a conflict that no side can win.
    pub fn refuse(&mut self, sentence: String) {
        self.stuck.push(sentence);
    }

    pub fn is_stuck(&self) -> bool {
        !self.stuck.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.stuck.is_empty()
    }

    pub fn are_settled(&self) -> bool {
        !self.is_stuck() && (self.prefer.is_some() || self.open.is_empty())
    }

    /// Fails unless they are all settled.
    pub fn check(&self, ours: &Snapshot, theirs: &str) -> Result<()> {
        if self.are_settled() {
            return Ok(());
        }
        let unsettled: Vec<_> =
            self.stuck.iter().chain(self.open.iter().filter(|_| self.prefer.is_none())).collect();
        let lines: String = unsettled.iter().take(LISTED).map(|sentence| format!("\n{sentence}")).collect();
        let remedy = if self.is_stuck() { "" } else { "; `prefer` lets one side win" };
        Err(ours.conflict(format!(
            "{theirs:?} cannot be merged into {:?}, for {} conflict(s){remedy}:{lines}",
            ours.store.branch_name(),
            unsettled.len()
        )))
    }

    pub fn into_sentences(self) -> Vec<String> {
        [self.stuck, self.open].concat()
    }
}

/// How many rows there are, and the first few by `name`.
pub(super) fn listing(ids: &RoaringTreemap, name: impl Fn(u64) -> Result<String>) -> Result<String> {
    let names = ids.iter().take(LISTED).map(name).collect::<Result<Vec<_>>>()?;
    let rest = if ids.len() > LISTED as u64 { ", ..." } else { "" };
    Ok(format!("{} row(s): {}{rest}", ids.len(), names.join(", ")))
}
