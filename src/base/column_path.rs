//! Naming a column, or a field inside a struct column, and finding it in a schema.

use std::cell::RefCell;
use std::fmt;

use arrow_schema::{DataType, FieldRef, Fields, Schema};

use super::{Error, Result};

/// A column, or a field inside a struct column.
///
/// Names are literal: `"a.b"` is the column called `a.b`, and `["a", "b"]` is field `b` of struct `a`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ColumnPath {
    names: Vec<String>,
}

/// Where a [`ColumnPath`] leads in one schema.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ResolvedColumn {
    /// The position of the top-level column.
    pub column: usize,
    /// The position within each struct on the way down.
    pub children: Vec<usize>,
    /// The field at the end of the path.
    pub field: FieldRef,
}

impl ColumnPath {
    /// The column's name, then the name of each struct field on the way down.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub(crate) fn resolve(&self, schema: &Schema) -> Result<ResolvedColumn> {
        let Some((name, inner)) = self.names.split_first() else {
            return Err(Error::invalid("a column path needs at least one name"));
        };
        let (column, mut field) = find(schema.fields(), name, "column")?;
        let mut children = Vec::with_capacity(inner.len());
        for name in inner {
            let DataType::Struct(fields) = field.data_type() else {
                let parent = field.name();
                if super::Extension::of(field) == Some(super::Extension::Json) {
                    return Err(Error::invalid(format!(
                        "no field {name:?} in {parent:?}: it is JSON, not a struct; write {parent}->>'{name}'"
                    )));
                }
                let found = field.data_type();
                return Err(Error::invalid(format!(
                    "no field {name:?} in {parent:?}: it is {found}, not a struct"
                )));
            };
            let (child, child_field) = find(fields, name, "field").map_err(|error| error.at(self))?;
            children.push(child);
            field = child_field;
        }
        Ok(ResolvedColumn { column, children, field: field.clone() })
    }

    /// Whether it names the row ids. A file that stands alone may store a column of that name instead.
    pub(crate) fn is_row_id(&self, schema: &Schema) -> bool {
        self.names() == [super::ROW_ID] && schema.fields().find(super::ROW_ID).is_none()
    }
}

/// The place of each name, or `None` for one that comes twice.
type NamePlaces = foldhash::HashMap<String, Option<usize>>;

/// The place of the one field called `name`, if `fields` are many. A search for each of them would be quadratic.
fn place_among_many(fields: &Fields, name: &str) -> Option<usize> {
    const MANY: usize = 128;
    const MOST_REMEMBERED: usize = 4;
    thread_local! {
        /// Holding the fields keeps their address from being used again.
        static RECENT: RefCell<Vec<(Fields, NamePlaces)>> = const { RefCell::new(Vec::new()) };
    }
    if fields.len() < MANY {
        return None;
    }
    RECENT.with_borrow_mut(|recent| {
        let known = recent.iter().position(|(known, _)| known.as_ptr() == fields.as_ptr());
        let entry = known.map(|at| recent.remove(at)).unwrap_or_else(|| {
            let mut places = NamePlaces::default();
            for (at, field) in fields.iter().enumerate() {
                places.entry(field.name().clone()).and_modify(|place| *place = None).or_insert(Some(at));
            }
            (fields.clone(), places)
        });
        recent.truncate(MOST_REMEMBERED - 1);
        recent.insert(0, entry);
        *recent[0].1.get(name)?
    })
}

fn find<'a>(fields: &'a Fields, name: &str, noun: &str) -> Result<(usize, &'a FieldRef)> {
    if let Some(at) = place_among_many(fields, name) {
        return Ok((at, &fields[at]));
    }
    let mut named = fields.iter().enumerate().filter(|(_, field)| field.name() == name);
    match (named.next(), named.next()) {
        (Some(only), None) => Ok(only),
        (Some(_), Some(_)) => Err(Error::invalid(format!("more than one {noun} is named {name:?}"))),
        (None, _) => Err(Error::invalid(format!("unknown {noun} {name:?}; {}", suggestion(fields, name)))),
    }
}

fn suggestion(fields: &Fields, name: &str) -> String {
    const LISTED: usize = 12;
    const COMPARED_CHARS: usize = 64;
    let folded =
        |name: &str| name.chars().take(COMPARED_CHARS).flat_map(char::to_lowercase).collect::<String>();
    let wanted = folded(name);
    let distances =
        fields.iter().map(|field| (strsim::osa_distance(&wanted, &folded(field.name())), field.name()));
    match distances.min() {
        Some((distance, near)) if distance <= wanted.len().div_ceil(3) => format!("did you mean {near:?}?"),
        _ => {
            let names: Vec<_> = fields.iter().take(LISTED).map(|field| field.name()).collect();
            let more = if fields.len() > LISTED { " and more" } else { "" };
            let is_formula = name.contains(['(', '*', '+', '/', '>', '|']);
            let hint = if is_formula {
                "; a name is literal, so read an expression with sql() or Expr::parse"
            } else {
                ""
            };
            format!("there are {names:?}{more}{hint}")
        }
    }
}

impl fmt::Display for ColumnPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.names.join("."))
    }
}

impl From<&str> for ColumnPath {
    fn from(name: &str) -> Self {
        name.to_owned().into()
    }
}

impl From<&String> for ColumnPath {
    fn from(name: &String) -> Self {
        name.clone().into()
    }
}

impl From<String> for ColumnPath {
    fn from(name: String) -> Self {
        vec![name].into()
    }
}

impl From<Vec<String>> for ColumnPath {
    fn from(names: Vec<String>) -> Self {
        Self { names }
    }
}

impl<const N: usize> From<[&str; N]> for ColumnPath {
    fn from(names: [&str; N]) -> Self {
        Vec::from(names.map(str::to_owned)).into()
    }
}

impl From<&ColumnPath> for ColumnPath {
    fn from(path: &ColumnPath) -> Self {
        path.clone()
    }
}
