//! Sorting for short lists off the hot paths.
//!
//! Each call of the standard library's sorts compiles to thousands of lines of its own. These share one copy.

use std::cmp::Ordering;

/// A stable sort by `key`.
pub(crate) fn sort_by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    sort_by(items, |a, b| key(a).cmp(&key(b)));
}

/// A stable sort.
pub(crate) fn sort_by<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    for (place, from) in swaps(items.len(), &|a, b| compare(&items[a], &items[b])).into_iter().enumerate() {
        items.swap(place, from);
    }
}

/// The place to swap each with in turn, to sort `len` items. None if they are in order already.
#[inline(never)]
fn swaps(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    if (1..len).all(|at| compare(at - 1, at).is_le()) {
        return Vec::new();
    }
    let mut order: Vec<_> = (0..len).collect();
    let mut item_at = order.clone();
    let mut place_of = order.clone();
    order.sort_by(|&a, &b| compare(a, b));
    for (place, item) in order.iter_mut().enumerate() {
        let from = place_of[*item];
        item_at[from] = item_at[place];
        place_of[item_at[from]] = from;
        *item = from;
    }
    order
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_the_standard_stable_sort() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in 0..200 {
            let mut ours: Vec<_> = (0..len).map(|place| (random.u8(..20), place)).collect();
            let mut theirs = ours.clone();
            super::sort_by_key(&mut ours, |item| item.0);
            theirs.sort_by_key(|item| item.0);
            assert_eq!(ours, theirs);
        }
    }
}
