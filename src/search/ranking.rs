//! A vector search or a text search, as a part of a larger one.

use super::hits::Best;
use super::paging::{Look, Paging};
use super::request::Request;
use super::runner::{Halt, HitLists, Runner};
use super::task::{Round, SearchTask, TaskOutput};
use super::{Search, TextSearch};
use crate::base::Result;

/// One of the rankings that a hybrid search fuses. A [`Search`] and a [`TextSearch`] each convert into one.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Ranking {
    /// By distance.
    Vector(Search),
    /// By BM25.
    Text(TextSearch),
}

impl From<Search> for Ranking {
    fn from(search: Search) -> Self {
        Self::Vector(search)
    }
}

impl From<TextSearch> for Ranking {
    fn from(search: TextSearch) -> Self {
        Self::Text(search)
    }
}

macro_rules! either {
    ($ranking:expr, $search:ident => $call:expr) => {
        match $ranking {
            Ranking::Vector($search) => $call,
            Ranking::Text($search) => $call,
        }
    };
}

impl Ranking {
    pub(super) fn request(&self) -> &Request {
        either!(self, search => &search.request)
    }

    pub(super) fn request_mut(&mut self) -> &mut Request {
        either!(self, search => &mut search.request)
    }

    pub(super) fn queries(&self) -> Result<usize> {
        match self {
            Self::Vector(search) => search.query_count(),
            Self::Text(_) => Ok(1),
        }
    }

    /// The top k of each query, before any postfilter. The offset and the groups are not its concern.
    pub(super) fn hits(&self) -> Result<HitLists> {
        either!(self, search => search.hits())
    }

    pub(super) fn first_round(&self) -> Result<Vec<SearchTask>> {
        either!(self, search => search.first_round())
    }

    pub(super) fn merge(&self, outputs: &[TaskOutput]) -> Result<Round<HitLists>> {
        either!(self, search => search.merge_hits(outputs))
    }

    pub(super) fn explain(&self) -> Result<String> {
        either!(self, search => search.explain_hits())
    }

    /// The hits that its request asks for: a page of rows or of groups, for each query.
    pub(super) fn page(&self, runner: &mut Runner) -> Result<HitLists, Halt> {
        let request = self.request();
        let (best, is_exact) = match self {
            Self::Vector(search) => (Best::Lowest, search.is_exact()?),
            Self::Text(_) => (Best::Highest, true),
        };
        let first_depth = match request.group_by {
            Some(_) => request.k.saturating_mul(request.group_size).saturating_mul(4),
            None if is_exact => request.k.saturating_add(request.offset),
            None => request.k,
        };
        let paging = Paging { request, queries: self.queries()?, first_depth, best, can_narrow: true };
        paging.run(&mut |looks| {
            let rankings = looks.iter().map(|look| self.looking(look)).collect::<Result<Vec<_>>>()?;
            Ok(runner.run(&rankings)?.concat())
        })
    }

    fn looking(&self, look: &Look) -> Result<Self> {
        let mut ranking = match (self, look.query) {
            (Self::Vector(search), Some(query)) => search.for_query(query)?.into(),
            _ => self.clone(),
        };
        let request = ranking.request_mut();
        request.k = look.depth;
        request.filter = request.prefilter().cloned();
        request.is_prefilter = true;
        look.among.iter().for_each(|filter| filter.clone().add_to(&mut request.filter));
        Ok(ranking)
    }
}
