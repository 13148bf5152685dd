//! Long chains of `&` or of `|`. Python keeps both sides of an operator alive, so each link would copy the chain.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use pilum::{Filter, TextQuery};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Link {
    And,
    Or,
}

/// What `&` and `|` combine.
pub(crate) trait Joinable: Clone {
    fn join(link: Link, parts: impl Iterator<Item = Self>) -> Self;
}

impl Joinable for Filter {
    fn join(link: Link, parts: impl Iterator<Item = Self>) -> Self {
        if link == Link::And { Self::all(parts) } else { Self::any(parts) }
    }
}

impl Joinable for TextQuery {
    fn join(link: Link, parts: impl Iterator<Item = Self>) -> Self {
        if link == Link::And { Self::all(parts) } else { Self::any(parts) }
    }
}

/// A value that may have been made by links.
pub(crate) enum Linked<T> {
    Plain(T),
    Chained(Chain<T>),
}

impl<T: Joinable> Linked<T> {
    pub fn get(&self) -> &T {
        match self {
            Self::Plain(value) => value,
            Self::Chained(chain) => chain.joined(),
        }
    }

    fn chain(&self, link: Link) -> Option<&Chain<T>> {
        match self {
            Self::Chained(chain) if chain.link == link => Some(chain),
            _ => None,
        }
    }

    /// This and then `right`. Extends the longer chain of the two.
    pub fn linked(&self, link: Link, right: &Self) -> Self {
        Self::Chained(match (self.chain(link), right.chain(link)) {
            (ours, Some(theirs)) if ours.is_none_or(|ours| ours.len() < theirs.len()) => {
                theirs.after(self.get().clone())
            }
            (Some(ours), _) => ours.before(right.get().clone()),
            (None, _) => Chain::of(link, self.get().clone(), right.get().clone()),
        })
    }
}

/// The parts that chains share. They only grow, at either end.
struct Parts<T> {
    list: VecDeque<T>,
    /// The number of the first.
    first: isize,
}

/// Some neighbouring parts, joined when they are first used.
pub(crate) struct Chain<T> {
    link: Link,
    /// Locked only under the GIL, so a fork never finds it locked.
    parts: Arc<Mutex<Parts<T>>>,
    numbers: Range<isize>,
    joined: OnceLock<T>,
}

impl<T: Joinable> Chain<T> {
    fn of(link: Link, left: T, right: T) -> Self {
        let parts = Arc::new(Mutex::new(Parts { list: [left, right].into(), first: 0 }));
        Self { link, parts, numbers: 0..2, joined: OnceLock::new() }
    }

    fn len(&self) -> usize {
        self.numbers.len()
    }

    fn parts(&self) -> MutexGuard<'_, Parts<T>> {
        self.parts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with(&self, numbers: Range<isize>) -> Self {
        Self { link: self.link, parts: self.parts.clone(), numbers, joined: OnceLock::new() }
    }

    /// This chain and then `part`.
    fn before(&self, part: T) -> Self {
        let mut parts = self.parts();
        if parts.first + parts.list.len() as isize > self.numbers.end {
            drop(parts);
            return Self::of(self.link, self.joined().clone(), part);
        }
        parts.list.push_back(part);
        self.with(self.numbers.start..self.numbers.end + 1)
    }

    /// `part` and then this chain.
    fn after(&self, part: T) -> Self {
        let mut parts = self.parts();
        if parts.first < self.numbers.start {
            drop(parts);
            return Self::of(self.link, part, self.joined().clone());
        }
        parts.list.push_front(part);
        parts.first -= 1;
        self.with(self.numbers.start - 1..self.numbers.end)
    }

    fn joined(&self) -> &T {
        self.joined.get_or_init(|| {
            let parts = self.parts();
            let own = parts.list.range((self.numbers.start - parts.first) as usize..).take(self.len());
            T::join(self.link, own.cloned())
        })
    }
}
