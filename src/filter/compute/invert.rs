//! Turns a range of a monotone expression's values into a range of its input, which statistics and indexes serve.
//!
//! The ends are found by searching with the expression itself, so rounding cannot make the two disagree.

use std::ops::Range;

use arrow_buffer::MutableBuffer;
use arrow_schema::DataType;

use super::Program;
use super::arguments::fixed;
use crate::filter::order::{Meaning, NANOS_PER_DAY};
use crate::filter::{KeySet, Keys, Lane, Order, Ranges, value_type};

/// How many inputs each round of a search tries.
const PROBES: i128 = 64;

/// The inputs for which an expression is in some set.
pub(in crate::filter) struct Preimage {
    pub certain: Ranges<i128>,
    /// Those for which it has to be computed after all, as it may fail there or a zone's clock may turn back.
    pub doubtful: Ranges<i128>,
}

struct Bisection<'a> {
    program: &'a Program,
    data_type: &'a DataType,
    lane: Lane,
}

impl Bisection<'_> {
    /// The key of the value for each of the input's `keys`; `None` where it fails.
    fn values(&self, keys: &[i128]) -> Option<Vec<Option<i128>>> {
        let mut bytes = MutableBuffer::new(0);
        for &key in keys {
            let bits = match self.lane {
                Lane::Float(width) if key < 0 => -key | 1 << (8 * width - 1),
                _ => key,
            };
            bytes.extend_from_slice(&bits.to_le_bytes()[..self.lane.width()]);
        }
        let (values, failure) =
            self.program.attempt(&[fixed(self.data_type, bytes.into(), None).ok()?], keys.len()).ok()?;
        let values = Keys::of(&values).ok()?;
        let has_value =
            |row| !values.is_null(row) && !failure.as_ref().is_some_and(|failure| failure.rows.get(row));
        Some((0..keys.len()).map(|row| has_value(row).then(|| values.number(row))).collect())
    }

    /// The first of `keys` whose value passes `test`, which all later ones then do; their end if none does.
    fn first(&self, mut keys: Range<i128>, test: &dyn Fn(Option<i128>) -> bool) -> Option<i128> {
        while !keys.is_empty() {
            let step = (keys.end / PROBES - keys.start / PROBES).max(1);
            let probes: Vec<_> = std::iter::successors(Some(keys.start), |key| key.checked_add(step))
                .take_while(|key| *key < keys.end)
                .collect();
            let passed = self.values(&probes)?.into_iter().position(test).unwrap_or(probes.len());
            keys.end = probes.get(passed).copied().unwrap_or(keys.end);
            keys.start = passed.checked_sub(1).map_or(keys.start, |before| probes[before] + 1);
        }
        Some(keys.end)
    }
}

impl Program {
    /// The inputs whose values are in `set`, if it is monotone in its one input.
    pub(in crate::filter) fn preimage(&self, set: &KeySet) -> Option<Preimage> {
        let data_type = value_type(self.only_input().filter(|_| self.root.is_monotone)?.data_type());
        let order = Order::of(data_type).ok().filter(|_| data_type.is_primitive())?;
        let (lane, KeySet::Numbers(set)) = (order.lane?, set) else { return None };
        let greatest = match (data_type, lane) {
            (
                DataType::Decimal32(digits, _)
                | DataType::Decimal64(digits, _)
                | DataType::Decimal128(digits, _),
                _,
            ) => 10_i128.checked_pow((*digits).into())? - 1,
            (_, Lane::Float(_)) => lane.infinity(),
            _ => lane.limits().1,
        };
        let least = if data_type.is_decimal() { -greatest } else { lane.limits().0 };
        let search = Bisection { program: self, data_type, lane };
        let [at_least, Some(_), at_greatest] =
            search.values(&[least, 0, greatest]).filter(|_| set.is_simple())?[..]
        else {
            return None;
        };
        let start =
            if at_least.is_some() { least } else { search.first(least..0, &|value| value.is_some())? };
        let end = if at_greatest.is_some() {
            greatest + 1
        } else {
            search.first(1..greatest, &|value| value.is_none())?
        };
        let ends = search.values(&[start, end - 1])?;
        let rises = ends[0] <= ends[1];
        let mut cuts = vec![start, end];
        for &edge in set.ranges.edges() {
            cuts.push(search.first(start..end, &|value| (value >= Some(edge)) == rises)?);
        }
        cuts.sort_unstable();
        cuts.dedup();

        let firsts = search.values(&cuts[..cuts.len() - 1])?;
        let passing = firsts
            .iter()
            .zip(cuts.windows(2))
            .filter(|(first, _)| first.is_some_and(|key| set.ranges.contains(&key)));
        let mut certain: Vec<_> = passing.map(|(_, cuts)| cuts[0]..cuts[1]).collect();
        let mut doubtful = vec![least..start, end..greatest + 1];
        match order.meaning {
            Meaning::Float => {
                let nan = greatest + 1;
                match search.values(&[nan])?[0] {
                    Some(key) => certain.extend(set.ranges.contains(&key).then_some(nan..nan + 1)),
                    None => doubtful.push(nan..nan + 1),
                }
            }
            Meaning::Timestamp { tick, zone: Some(zone) }
                if &*zone != "UTC" && !zone.starts_with(['+', '-']) =>
            {
                let margin = 2 * NANOS_PER_DAY / tick;
                doubtful.extend(cuts.iter().map(|cut| cut - margin..cut + margin));
            }
            _ => {}
        }
        Some(Preimage { certain: Ranges::covering(certain), doubtful: Ranges::covering(doubtful) })
    }
}
