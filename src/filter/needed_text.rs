//! The plain text that every match of a regular expression holds, as patterns that an n-gram index can serve
//! (Cox, "Regular Expression Matching with a Trigram Index", 2012).

use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind};

use super::expression::Node;
use super::pattern::{escape_pattern, fold_case};
use super::{Expr, Filter, Literal, Scope};

/// An n-gram index cannot seek shorter text.
const LEAST_BYTES: usize = 3;
/// Each text is a term to plan and look up.
const MOST_TEXTS: usize = 16;
/// The most letters that fold to the same one.
const MOST_CASES: usize = 4;

/// A filter that passes every row for which `condition` is true, if that matches indexed text with a regular
/// expression.
pub(super) fn needed_by(condition: &Expr, scope: Scope) -> Option<Filter> {
    let condition = condition.normalised();
    let Node::Call(function, arguments) = condition.node() else { return None };
    let [subject, pattern, rest @ ..] = &arguments[..] else { return None };
    if !["regexp_matches", "regexp_full_match"].contains(&&**function) || !(scope.is_indexed)(subject) {
        return None;
    }
    let constant = |argument: &Expr| match argument.as_literal()? {
        Literal::Text(text) => Some(text.to_string()),
        _ => None,
    };
    let options = rest.first().map_or(Some(String::new()), constant)?;
    let pattern = constant(pattern)?;
    let pattern = if options.contains('l') { regex_syntax::escape(&pattern) } else { pattern };
    let tree = ParserBuilder::new().case_insensitive(options.contains('i')).build().parse(&pattern).ok()?;
    Needs { subject, room: MOST_TEXTS }.of(&tree)
}

struct Needs<'a> {
    subject: &'a Expr,
    /// How many more texts may be asked for.
    room: usize,
}

impl Needs<'_> {
    /// `None` if a match may hold any text.
    fn of(&mut self, tree: &Hir) -> Option<Filter> {
        match tree.kind() {
            HirKind::Capture(group) => self.of(&group.sub),
            HirKind::Repetition(repeated) if repeated.min > 0 => self.of(&repeated.sub),
            HirKind::Alternation(choices) => {
                choices.iter().map(|choice| self.of(choice)).collect::<Option<Vec<_>>>().map(Filter::any)
            }
            HirKind::Concat(parts) => {
                let mut needed = Vec::new();
                for run in parts.chunk_by(|a, b| plain(a).is_some() && plain(b).is_some()) {
                    needed.extend(match run.iter().map(plain).collect::<Option<String>>() {
                        Some(text) => self.holding(&text),
                        None => self.of(&run[0]),
                    });
                }
                (!needed.is_empty()).then(|| Filter::all(needed))
            }
            _ => self.holding(&plain(tree)?),
        }
    }

    fn holding(&mut self, text: &str) -> Option<Filter> {
        self.room = self.room.checked_sub(1).filter(|_| text.len() >= LEAST_BYTES)?;
        Some(self.subject.ilike(format!("%{}%", escape_pattern(text))))
    }
}

/// The text that `tree` matches, if there is only one but for letter case.
fn plain(tree: &Hir) -> Option<String> {
    match tree.kind() {
        HirKind::Literal(text) => String::from_utf8(text.0.to_vec()).ok(),
        HirKind::Class(Class::Unicode(class)) => {
            let letters = class.iter().flat_map(|range| range.start()..=range.end());
            let letters: String = letters.take(MOST_CASES + 1).collect();
            let first = fold_case(&letters).next()?;
            let is_one = letters.chars().count() <= MOST_CASES && fold_case(&letters).all(|one| one == first);
            is_one.then(|| letters.chars().take(1).collect())
        }
        _ => None,
    }
}
