//! Long chains of `&` or of `|`. Python keeps both sides of an operator alive, so each link would copy the chain.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use pilum::Filter;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Link {
    And,
    Or,
}

/// The parts that chains share. They only grow, at either end.
struct Parts {
    list: VecDeque<Filter>,
    /// The number of the first.
    first: isize,
}

/// Some neighbouring parts, joined when they are first used.
pub(crate) struct Chain {
    pub link: Link,
    /// Locked only under the GIL, so a fork never finds it locked.
    parts: Arc<Mutex<Parts>>,
    numbers: Range<isize>,
    joined: OnceLock<Filter>,
}

impl Chain {
    pub fn of(link: Link, left: Filter, right: Filter) -> Self {
        let parts = Arc::new(Mutex::new(Parts { list: [left, right].into(), first: 0 }));
        Self { link, parts, numbers: 0..2, joined: OnceLock::new() }
    }

    pub fn len(&self) -> usize {
        self.numbers.len()
    }

    fn parts(&self) -> MutexGuard<'_, Parts> {
        self.parts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with(&self, numbers: Range<isize>) -> Self {
        Self { link: self.link, parts: self.parts.clone(), numbers, joined: OnceLock::new() }
    }

    /// This chain and then `part`.
    pub fn before(&self, part: Filter) -> Self {
        let mut parts = self.parts();
        if parts.first + parts.list.len() as isize > self.numbers.end {
            drop(parts);
            return Self::of(self.link, self.joined().clone(), part);
        }
        parts.list.push_back(part);
        self.with(self.numbers.start..self.numbers.end + 1)
    }

    /// `part` and then this chain.
    pub fn after(&self, part: Filter) -> Self {
        let mut parts = self.parts();
        if parts.first < self.numbers.start {
            drop(parts);
            return Self::of(self.link, part, self.joined().clone());
        }
        parts.list.push_front(part);
        parts.first -= 1;
        self.with(self.numbers.start - 1..self.numbers.end)
    }

    pub fn joined(&self) -> &Filter {
        self.joined.get_or_init(|| {
            let parts = self.parts();
            let own = parts.list.range((self.numbers.start - parts.first) as usize..).take(self.len());
            if self.link == Link::And { Filter::all(own.cloned()) } else { Filter::any(own.cloned()) }
        })
    }
}
