//! Translates the row or field ids of one branch into those of another.

use std::ops::Range;

use roaring::RoaringTreemap;

/// Disjoint runs of ids, ascending, each with the id that its first becomes. Other ids have no counterpart.
#[derive(Default)]
pub(crate) struct IdMap(Vec<(Range<u64>, u64)>);

impl IdMap {
    pub fn identity() -> Self {
        Self(vec![(0..u64::MAX, 0)])
    }

    /// Adds a run above all others.
    pub(super) fn push(&mut self, ids: Range<u64>, to: u64) {
        match self.0.last_mut() {
            Some((last, last_to)) if last.end == ids.start && *last_to + (last.end - last.start) == to => {
                last.end = ids.end;
            }
            _ => self.0.push((ids, to)),
        }
    }

    /// Its runs, cut to `ids`.
    pub fn within(&self, ids: Range<u64>) -> impl Iterator<Item = (Range<u64>, u64)> {
        let first = self.0.partition_point(|(run, _)| run.end <= ids.start);
        self.0[first..].iter().map_while(move |(run, to)| {
            let cut = run.start.max(ids.start)..run.end.min(ids.end);
            (!cut.is_empty()).then(|| (cut.clone(), to + (cut.start - run.start)))
        })
    }

    pub fn get(&self, id: u64) -> Option<u64> {
        self.of_run(id..id + 1)
    }

    /// What the first of `ids` becomes, if they all stay neighbours.
    pub fn of_run(&self, ids: Range<u64>) -> Option<u64> {
        self.within(ids.clone()).next().filter(|(run, _)| *run == ids).map(|(_, to)| to)
    }

    /// How many ids have a counterpart.
    pub fn count(&self) -> u64 {
        self.0.iter().map(|(run, _)| run.end - run.start).sum()
    }

    /// Those of `ids` that have a counterpart.
    pub fn known(&self, ids: &RoaringTreemap) -> RoaringTreemap {
        let mut unknown = ids.clone();
        for (run, _) in &self.0 {
            unknown.remove_range(run.clone());
        }
        ids - unknown
    }

    /// The counterparts of those of `ids` that have one.
    pub fn apply(&self, ids: &RoaringTreemap) -> RoaringTreemap {
        let mut mapped = RoaringTreemap::new();
        for (run, to) in self.0.iter().filter(|(run, _)| ids.range_cardinality(run.clone()) > 0) {
            if run.start == *to {
                let mut part = ids.clone();
                part.remove_range(..run.start);
                part.remove_range(run.end..);
                mapped |= part;
            } else {
                let mut rest = ids.iter();
                rest.advance_to(run.start);
                mapped.extend(rest.take_while(|id| *id < run.end).map(|id| to + (id - run.start)));
            }
        }
        mapped
    }
}
