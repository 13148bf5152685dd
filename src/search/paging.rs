//! Pages and groups of a search's hits.
//!
//! A deeper approximate or fused ranking need not begin with a shallower one, so a page cannot be cut from one that is
//! deep enough. Instead a search takes looks of growing depth that do not depend on its offset, and each look appends
//! the rows or groups that are new. Every page is a stretch of that one order.

use std::collections::hash_map::Entry;

use arrow_array::{Array, ArrayRef};

use super::hits::{Best, Hit};
use super::request::Request;
use super::runner::{Halt, HitLists};
use crate::base::{ColumnPath, Error, Extension, Result, sort};
use crate::filter::{Filter, KeyTuples, Literal, col, field_at, is_ordered, value_type};
use crate::table::{innermost, project, take_by_ids};

/// Each look is this many times as deep as the last.
const GROWTH: usize = 4;

/// A wish for the best rows of a ranking.
pub(super) struct Look {
    /// `None` for each of its queries.
    pub query: Option<usize>,
    pub depth: usize,
    pub among: Option<Filter>,
}

/// Gives the hits of each query of each look, in order.
type Looker<'a> = dyn FnMut(&[Look]) -> Result<HitLists, Halt> + 'a;

pub(super) struct Paging<'a> {
    pub request: &'a Request,
    pub queries: usize,
    pub first_depth: usize,
    pub best: Best,
    /// Whether a filter leaves the scores of the rows that pass it as they are.
    pub can_narrow: bool,
}

struct HitGroup {
    key: Literal,
    hits: Vec<Hit>,
    /// Whether a look has seen all its rows.
    is_whole: bool,
}

/// One query's order, as far as it is known. Without groups, each row is one.
#[derive(Default)]
struct FoundGroups {
    groups: Vec<HitGroup>,
    seen: foldhash::HashSet<u64>,
    /// The place of the group with each key. `None` is null.
    places: foldhash::HashMap<Option<Vec<u8>>, usize>,
    is_exhausted: bool,
}

impl Request {
    /// Whether it asks for just the top k.
    pub fn is_plain(&self) -> bool {
        self.offset == 0 && self.group_by.is_none()
    }

    pub fn check_groups(&self) -> Result<()> {
        let Some(path) = &self.group_by else { return Ok(()) };
        let field = field_at(path, &self.snapshot.schema)?;
        if !is_ordered(value_type(field.data_type())) || Extension::of(&field) == Some(Extension::Json) {
            return Err(Error::invalid(format!(
                "rows are grouped by plain values, and {path} has {}",
                field.data_type()
            )));
        }
        if self.group_size == 0 {
            return Err(Error::invalid("group_size must be at least 1"));
        }
        Ok(())
    }

    /// The values of the column at `path` in the rows of `hits`.
    pub fn values(&self, path: &ColumnPath, hits: &[Hit]) -> Result<ArrayRef> {
        let ids: Vec<_> = hits.iter().map(|hit| hit.id).collect();
        let projection = project(&self.snapshot, Some(std::slice::from_ref(path)))?;
        let rows = take_by_ids(&self.snapshot, &projection, &ids, &self.control)?;
        innermost(rows.column(0), path.names().len() - 1)
    }
}

/// Passes the rows of `groups`, or else all the others.
fn in_groups<'g>(path: &ColumnPath, groups: impl Iterator<Item = &'g HitGroup>, is_inside: bool) -> Filter {
    let (nulls, keys): (Vec<_>, Vec<_>) =
        groups.map(|group| group.key.clone()).partition(|key| *key == Literal::Null);
    let listed = if is_inside { col(path).is_in(keys) } else { !col(path).is_in(keys) };
    if nulls.is_empty() == is_inside { listed } else { listed | col(path).is_null() }
}

impl Paging<'_> {
    /// Each query's page.
    pub fn run(&self, look: &mut Looker) -> Result<HitLists, Halt> {
        let Request { k, offset, group_by, .. } = self.request;
        self.request.check_groups()?;
        let narrowed_by = group_by.as_ref().filter(|_| self.can_narrow);
        let end = if *k == 0 { 0 } else { offset.saturating_add(*k) };
        let mut found: Vec<_> = (0..self.queries).map(|_| FoundGroups::default()).collect();
        let mut depth = self.first_depth;
        let mut queries = Vec::from_iter(0..self.queries);
        let mut looks = vec![Look { query: None, depth, among: None }];
        loop {
            for (&query, hits) in queries.iter().zip(look(&looks)?) {
                found[query].is_exhausted = hits.len() < depth;
                self.add(&mut found[query], &hits, hits.len() < depth)?;
            }
            let is_short = |&query: &usize| found[query].groups.len() < end && !found[query].is_exhausted;
            if !queries.iter().any(is_short) {
                break;
            }
            depth = depth.max(1).saturating_mul(GROWTH);
            looks = vec![Look { query: None, depth, among: None }];
            // One large group may hold all the best rows, so those that are known are left out.
            if let Some(path) = narrowed_by {
                queries.retain(is_short);
                let among = |query: usize| Some(in_groups(path, found[query].groups.iter(), false));
                looks = queries
                    .iter()
                    .map(|&query| Look { query: Some(query), depth, among: among(query) })
                    .collect();
            }
        }
        let page =
            |found: &FoundGroups| (*offset).min(end).min(found.groups.len())..end.min(found.groups.len());
        let pages: Vec<_> = found.iter().map(page).collect();
        if let Some(path) = narrowed_by {
            self.fill(path, &mut found, &pages, look)?;
        }
        let hits = |(mut found, page): (FoundGroups, _)| {
            found.groups.drain(page).flat_map(|group| group.hits).collect()
        };
        Ok(found.into_iter().zip(pages).map(hits).collect())
    }

    /// Looks among just the groups of the `pages` that lack rows. Each look fills at least one.
    fn fill(
        &self,
        path: &ColumnPath,
        found: &mut [FoundGroups],
        pages: &[std::ops::Range<usize>],
        look: &mut Looker,
    ) -> Result<(), Halt> {
        let size = self.request.group_size;
        let is_short = |group: &&HitGroup| !group.is_whole && group.hits.len() < size;
        let mut depth = self.first_depth;
        loop {
            depth = depth.saturating_mul(GROWTH);
            let short = |query: usize| found[query].groups[pages[query].clone()].iter().filter(is_short);
            let queries: Vec<_> = (0..found.len()).filter(|&query| short(query).next().is_some()).collect();
            if queries.is_empty() {
                return Ok(());
            }
            let among = |&query: &usize| Look {
                query: Some(query),
                depth,
                among: Some(in_groups(path, short(query), true)),
            };
            for (&query, hits) in queries.iter().zip(look(&Vec::from_iter(queries.iter().map(among)))?) {
                self.add(&mut found[query], &hits, false)?;
                if hits.len() < depth {
                    found[query].groups[pages[query].clone()]
                        .iter_mut()
                        .for_each(|group| group.is_whole = true);
                }
            }
        }
    }

    /// Adds the rows of `hits` that are new. `is_whole` says that they are all of their groups' rows.
    fn add(&self, found: &mut FoundGroups, hits: &[Hit], is_whole: bool) -> Result<()> {
        let hits: Vec<_> = hits.iter().copied().filter(|hit| found.seen.insert(hit.id)).collect();
        let Some(path) = &self.request.group_by else {
            found.groups.extend(hits.into_iter().map(|hit| HitGroup {
                key: Literal::Null,
                hits: vec![hit],
                is_whole,
            }));
            return Ok(());
        };
        let values = self.request.values(path, &hits)?;
        let keys = KeyTuples::of(std::slice::from_ref(&values))?;
        let mut scratch = Vec::new();
        for (row, hit) in hits.into_iter().enumerate() {
            let place = match found.places.entry(keys.get(row, &mut scratch).map(<[u8]>::to_vec)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    let key =
                        Literal::from_array(&Array::slice(&values, row, 1))?.pop().unwrap_or(Literal::Null);
                    found.groups.push(HitGroup { key, hits: Vec::new(), is_whole });
                    *new.insert(found.groups.len() - 1)
                }
            };
            found.groups[place].hits.push(hit);
        }
        for HitGroup { hits, .. } in &mut found.groups {
            // Stable, as distances that show alike were ranked before they were rounded.
            sort::sort_by(hits, |a, b| self.best.compare_scores(a, b));
            hits.truncate(self.request.group_size);
        }
        Ok(())
    }
}
