//! Expressions and filters: the tree that callers build, its binding to a schema, its kernels, and the one
//! comparison key that scans, statistics and indexes share. Touches Arrow arrays only, never files.

mod bind;
mod builder;
mod compute;
mod display;
mod exact;
mod expression;
mod json;
mod key_set;
mod keys;
mod literal;
mod logical;
mod needed_text;
mod order;
mod pattern;
mod placing;
mod point_table;
mod prefilter;
mod ranges;
mod ranks;
mod subject;
mod term;
#[cfg(feature = "sql")]
mod text;
mod text_query;
mod tree;
mod tuples;
mod wire;

pub(crate) use bind::{Scope, field_at};
pub use builder::{Case, call, col, lambda, lit, when};
pub(crate) use compute::{Failure, Program};
pub(crate) use exact::{exact_array, out_of_range, would_change};
pub(crate) use expression::Junction;
pub use expression::{Access, Comparison, Expr, Filter};
pub(crate) use key_set::{KeySet, NumberSet};
pub(crate) use keys::{Keys, is_same, plain};
pub use literal::Literal;
pub(crate) use logical::parse_uuid;
pub(crate) use order::{Lane, Order, is_ordered, value_type};
pub(crate) use pattern::fold_into;
pub(crate) use ranges::Ranges;
pub(crate) use subject::Computed;
pub(crate) use term::{Lists, Reached, Term, Test, descend, item_type, list_item};
pub(crate) use text_query::{Sought, TextMatcher};
pub use text_query::{TextMode, TextQuery};
pub(crate) use tree::{Outlook, Tree, Weighed};
pub(crate) use tuples::{KeyTable, KeyTuples, describe_key};
