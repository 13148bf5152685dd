//! Learns what each key of the records holds, at every depth.

use arrow_schema::{DataType, Field};

use super::syntax::{Json, JsonValue};
use crate::cli::error::Result;
use crate::cli::fields::{JSON, as_text_holds, children};
use crate::cli::import::ReadOptions;
use crate::cli::import::cells::CellReading;
use crate::cli::import::numerals::DecimalMark;
use crate::cli::import::parser::Chooser;
use crate::cli::import::survey::{CellPlace, ColumnSurvey, Origin, excerpt, type_option};

/// Objects with more keys than this between them are maps, and as structs would be nearly all null.
pub(super) const MOST_KEYS: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum JsonKind {
    Boolean,
    Number,
    String,
    List,
    Object,
}

impl JsonKind {
    fn of(json: &Json) -> Option<Self> {
        Some(match json.value {
            JsonValue::Null => return None,
            JsonValue::Boolean => Self::Boolean,
            JsonValue::Number => Self::Number,
            JsonValue::String(_) => Self::String,
            JsonValue::Array(_) => Self::List,
            JsonValue::Object(_) => Self::Object,
        })
    }

    fn noun(self) -> &'static str {
        ["true or false", "a number", "a string", "a list", "an object"][self as usize]
    }
}

/// The values at one path.
pub(super) struct JsonShape {
    /// The column, and the path from it, as in `a.b[]`.
    pub column: String,
    pub path: String,
    /// The type that the table or `--type` gives them.
    pub wanted: Option<(Field, Chooser)>,
    pub origin: Origin,
    /// That of the first that is not null, and where it is.
    pub first: Option<(JsonKind, CellPlace)>,
    pub has_other_than_strings: bool,
    /// For a column of JSON: whether a string is not itself JSON, and whether one holds an object or a list.
    pub has_plain_strings: bool,
    pub has_quoted_documents: bool,
    pub survey: ColumnSurvey,
    /// Of the items of lists, or the values of maps.
    pub items: Option<Box<JsonShape>>,
    pub members: Members,
}

/// The shapes under the keys of objects, in the order in which those first came.
#[derive(Default)]
pub(super) struct Members {
    pub shapes: Vec<(String, JsonShape)>,
    /// Each key's place in `shapes`, and the last of the objects that had it.
    pub places: foldhash::HashMap<String, (usize, u64)>,
    objects: u64,
}

impl Members {
    /// How many values the arrays for so many objects hold, nulls too. Flat items of lists, which each take up
    /// text of their own, are left out.
    pub fn values(&self, objects: u64) -> u64 {
        self.shapes.iter().map(|(_, shape)| shape.values(objects)).sum()
    }

    /// `new` makes the shape for a key that has not come before.
    pub fn observe(
        &mut self,
        members: &[(std::borrow::Cow<str>, Json)],
        place: &CellPlace,
        options: &ReadOptions,
        mut new: impl FnMut(&str) -> JsonShape,
    ) -> Result<()> {
        self.objects += 1;
        for (key, json) in members {
            let (at, last_object) = match self.places.get_mut(&**key) {
                Some(known) => known,
                None => {
                    self.shapes.push((key.to_string(), new(key)));
                    self.places.entry(key.to_string()).or_insert((self.shapes.len() - 1, 0))
                }
            };
            let shape = &mut self.shapes[*at].1;
            if std::mem::replace(last_object, self.objects) == self.objects {
                return Err(place.refusal(&shape.path, "the object has this key twice; remove one"));
            }
            shape.observe(json, place, options)?;
        }
        Ok(())
    }
}

impl JsonShape {
    pub fn new(
        column: &str,
        path: String,
        wanted: Option<(Field, Chooser)>,
        origin: Origin,
        options: &ReadOptions,
    ) -> Self {
        let is_allowed = |reading: &CellReading| match *reading {
            CellReading::Boolean => false,
            CellReading::Number(mark) => mark == DecimalMark::Point,
            CellReading::Moment(order) => options.date_order.is_none_or(|given| given == order),
        };
        let has_type = |(field, _): &(Field, Chooser)| !field.data_type().is_null();
        Self {
            column: column.into(),
            path,
            wanted: wanted.map(|(field, chooser)| (as_text_holds(&field), chooser)).filter(has_type),
            origin,
            first: None,
            has_other_than_strings: false,
            has_plain_strings: false,
            has_quoted_documents: false,
            survey: ColumnSurvey::of(CellReading::ALL.into_iter().filter(is_allowed)),
            items: None,
            members: Members::default(),
        }
    }

    fn values(&self, slots: u64) -> u64 {
        let in_items = self.items.as_ref().map_or(0, |items| items.values(items.members.objects));
        slots + self.members.values(slots) + in_items
    }

    pub fn wanted_type(&self) -> Option<&DataType> {
        self.wanted.as_ref().map(|(field, _)| field.data_type())
    }

    /// Whether values of any kind are kept as their text.
    pub fn takes_any(&self) -> bool {
        self.wanted.as_ref().is_some_and(|(field, chooser)| {
            field.extension_type_name() == Some(JSON)
                || (*chooser == Chooser::User && field.data_type().is_string())
        })
    }

    /// The shape of the items of lists, or of the values of maps, before any has been seen.
    pub fn new_items(&self, options: &ReadOptions) -> Self {
        let wanted = self.wanted.as_ref().and_then(|(field, chooser)| {
            let item = match (field.data_type(), children(field.data_type())) {
                (DataType::Map(..), [entries]) => children(entries.data_type()).last()?,
                (_, items) => items.first()?,
            };
            Some((Field::clone(item), *chooser))
        });
        let origin =
            if matches!(self.wanted_type(), Some(DataType::Map(..))) { Origin::Exact } else { Origin::Item };
        Self::new(&self.column, format!("{}[]", self.path), wanted, origin, options)
    }

    fn observe(&mut self, json: &Json, place: &CellPlace, options: &ReadOptions) -> Result<()> {
        let Some(kind) = JsonKind::of(json) else { return Ok(()) };
        self.has_other_than_strings |= kind != JsonKind::String;
        if self.takes_any() {
            if let (JsonValue::String(text), Some((field, Chooser::User))) = (&json.value, &self.wanted)
                && field.extension_type_name() == Some(JSON)
                && !self.has_plain_strings
            {
                self.has_plain_strings = serde_json::from_str::<serde_json::Value>(text).is_err();
                self.has_quoted_documents |= text.trim_start().starts_with(['{', '[']);
            }
            return Ok(());
        }
        self.check(kind, json, place)?;
        match &json.value {
            JsonValue::Array(items) => self.observe_items(items.iter(), place, options),
            JsonValue::Object(members) if matches!(self.wanted_type(), Some(DataType::Map(..))) => {
                self.observe_items(members.iter().map(|(_, json)| json), place, options)
            }
            JsonValue::Object(members) => {
                let Self { column, path, wanted, .. } = self;
                self.members.observe(members, place, options, |key| {
                    let wanted = wanted.as_ref().and_then(|(field, chooser)| {
                        let child = children(field.data_type()).iter().find(|child| child.name() == key)?;
                        Some((Field::clone(child), *chooser))
                    });
                    Self::new(column, format!("{path}.{key}"), wanted, Origin::Exact, options)
                })?;
                if self.members.shapes.len() > MOST_KEYS {
                    let as_json = type_option(column, "json");
                    return Err(place.refusal(
                        path,
                        format_args!(
                            "its objects have over {MOST_KEYS} different keys; {as_json} keeps them as JSON"
                        ),
                    ));
                }
                Ok(())
            }
            _ => {
                self.survey.observe(json.content(), self.origin, || place.clone());
                Ok(())
            }
        }
    }

    fn observe_items<'a>(
        &mut self,
        mut values: impl Iterator<Item = &'a Json<'a>>,
        place: &CellPlace,
        options: &ReadOptions,
    ) -> Result<()> {
        let mut items = self.items.take().unwrap_or_else(|| Box::new(self.new_items(options)));
        values.try_for_each(|json| items.observe(json, place, options))?;
        self.items = Some(items);
        Ok(())
    }

    /// Refuses a value that does not go with the wanted type, or with the values before it.
    fn check(&mut self, kind: JsonKind, json: &Json, place: &CellPlace) -> Result<()> {
        let (first, first_place) = &*self.first.get_or_insert_with(|| (kind, place.clone()));
        let refuse = |cause: String| {
            place.refusal(&self.path, format_args!("{} is {}, {cause}", excerpt(json.text), kind.noun()))
        };
        let Some((wanted, _)) = &self.wanted else {
            if kind == *first {
                return Ok(());
            }
            let file = if first_place.file == place.file {
                String::new()
            } else {
                format!(" of {}", first_place.file)
            };
            return Err(refuse(format!(
                "but line {}{file} has {}; fix one of them, or keep the column's values as JSON with {}",
                first_place.line,
                first.noun(),
                type_option(&self.column, "json")
            )));
        };
        let fits = match wanted.data_type() {
            DataType::Struct(_) | DataType::Map(..) => kind == JsonKind::Object,
            list if !children(list).is_empty() => kind == JsonKind::List,
            DataType::Boolean => matches!(kind, JsonKind::Boolean | JsonKind::String),
            other if other.is_numeric() || other.is_temporal() => {
                matches!(kind, JsonKind::Number | JsonKind::String)
            }
            _ => kind == JsonKind::String,
        };
        if fits {
            Ok(())
        } else {
            Err(refuse(format!("and the column has {}; fix it, or give another --type", wanted.data_type())))
        }
    }
}
