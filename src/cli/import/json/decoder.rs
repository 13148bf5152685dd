//! Makes arrays of JSON values whose shape is known.

use std::sync::Arc;

use arrow_array::{ArrayRef, ListArray, MapArray, StringArray, StructArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Fields};

use super::shape::{JsonKind, JsonShape, Members};
use super::syntax::{Json, JsonValue};
use crate::cli::error::{Error, Result};
use crate::cli::fields::{JSON, children};
use crate::cli::import::ReadOptions;
use crate::cli::import::cells::CellReading;
use crate::cli::import::parser::{Chooser, Parser, Refusal};
use crate::cli::import::survey::CellPlace;

pub(super) struct Decoder {
    pub field: Field,
    path: String,
    form: JsonForm,
}

enum JsonForm {
    /// With `keeps_quotes`, strings are taken as they were written.
    Flat {
        parser: Parser,
        keeps_quotes: bool,
    },
    List(Box<Decoder>),
    Map(Box<Decoder>),
    Struct(StructDecoder),
}

pub(super) struct StructDecoder {
    members: Vec<Decoder>,
    places: foldhash::HashMap<String, (usize, u64)>,
}

/// A value, unless it is null or absent, and the number of its record in the chunk.
type JsonSlot<'a> = (Option<&'a Json<'a>>, usize);

/// Where a record is, by its number in the chunk.
type FieldPlaces<'a> = &'a dyn Fn(usize) -> CellPlace;

impl StructDecoder {
    /// `name_of` gives the name under which a key is stored.
    pub fn new(
        members: Members,
        name_of: &dyn Fn(&str) -> String,
        options: &ReadOptions,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let decoders = members
            .shapes
            .into_iter()
            .map(|(key, shape)| Decoder::new(&name_of(&key), shape, options, notes));
        Ok(Self { members: decoders.collect::<Result<_>>()?, places: members.places })
    }

    pub fn fields(&self) -> Fields {
        self.members.iter().map(|member| member.field.clone()).collect()
    }

    pub fn decode(&self, slots: &[JsonSlot], places: FieldPlaces) -> Result<StructArray> {
        let mut found = vec![Vec::new(); self.members.len()];
        for (at, (json, _)) in slots.iter().enumerate() {
            let Some(Json { value: JsonValue::Object(members), .. }) = json else { continue };
            for (key, member) in members.iter().filter(|(_, member)| !member.is_null()) {
                let (number, _) = self
                    .places
                    .get(&**key)
                    .ok_or_else(|| Error::invalid("the file changed while it was read"))?;
                found[*number].push((at, member));
            }
        }
        let decode = |(decoder, found): (&Decoder, Vec<(usize, &Json)>)| {
            let mut members: Vec<JsonSlot> = slots.iter().map(|&(_, record)| (None, record)).collect();
            found.into_iter().for_each(|(at, member)| members[at].0 = Some(member));
            decoder.decode(&members, places)
        };
        let arrays = self.members.iter().zip(found).map(decode).collect::<Result<_>>()?;
        Ok(StructArray::try_new_with_length(self.fields(), arrays, nulls(slots), slots.len())?)
    }
}

fn nulls(slots: &[JsonSlot]) -> Option<NullBuffer> {
    Some(slots.iter().map(|(json, _)| json.is_some()).collect())
        .filter(|nulls: &NullBuffer| nulls.null_count() > 0)
}

impl Decoder {
    fn new(name: &str, mut shape: JsonShape, options: &ReadOptions, notes: &mut Vec<String>) -> Result<Self> {
        let path = shape.path.clone();
        let kind = shape.first.as_ref().map(|(kind, _)| *kind);
        let mut items = |shape: &mut JsonShape, name: &str| {
            let items = shape.items.take().map_or_else(|| shape.new_items(options), |items| *items);
            Self::new(name, items, options, notes).map(Box::new)
        };
        let (data_type, form) = match kind {
            Some(JsonKind::List) => {
                let items = items(&mut shape, Field::LIST_FIELD_DEFAULT_NAME)?;
                (DataType::List(Arc::new(items.field.clone())), JsonForm::List(items))
            }
            Some(JsonKind::Object) if matches!(shape.wanted_type(), Some(DataType::Map(..))) => {
                let values = items(&mut shape, "value")?;
                let entries = [Field::new("key", DataType::Utf8, false), values.field.clone()];
                (
                    DataType::Map(Arc::new(Field::new_struct("entries", entries.to_vec(), false)), false),
                    JsonForm::Map(values),
                )
            }
            Some(JsonKind::Object) => {
                let members = StructDecoder::new(shape.members, &|key| key.into(), options, notes)?;
                (DataType::Struct(members.fields()), JsonForm::Struct(members))
            }
            _ => return Self::flat(name, shape, kind, notes),
        };
        Ok(Self { field: Field::new(name, data_type, true), path, form })
    }

    fn flat(name: &str, shape: JsonShape, kind: Option<JsonKind>, notes: &mut Vec<String>) -> Result<Self> {
        let JsonShape { column, path, wanted, origin, survey, .. } = shape;
        let (field, chooser) = match wanted {
            Some((field, chooser)) if !field.data_type().is_nested() => (field.with_name(name), chooser),
            _ => {
                let is_number = |reading| matches!(reading, CellReading::Number(_));
                let (inferred, otherwise) = match kind {
                    Some(JsonKind::Number) => (survey.infer(is_number, &column, notes)?, DataType::Float64),
                    // A string is meant as one, unless all in its column are times.
                    Some(JsonKind::String) if path == column => {
                        (survey.infer(|reading| !is_number(reading), &column, notes)?, DataType::Utf8)
                    }
                    Some(JsonKind::String) => (None, DataType::Utf8),
                    Some(JsonKind::Boolean) => (None, DataType::Boolean),
                    _ => (None, DataType::Null),
                };
                (Field::new(name, inferred.map_or(otherwise, |(_, found)| found), true), Chooser::Survey)
            }
        };
        // `export` writes a column of JSON as strings, each of which holds a document.
        let are_documents =
            chooser != Chooser::User || (shape.has_quoted_documents && !shape.has_plain_strings);
        let keeps_quotes =
            field.extension_type_name() == Some(JSON) && (!are_documents || shape.has_other_than_strings);
        let parser = Parser::new(&field, chooser, origin, &survey, &column)?;
        Ok(Self { field: parser.field.clone(), path, form: JsonForm::Flat { parser, keeps_quotes } })
    }

    fn decode(&self, slots: &[JsonSlot], places: FieldPlaces) -> Result<ArrayRef> {
        let child = || children(self.field.data_type())[0].clone();
        let mut keys = Vec::new();
        let mut items = Vec::new();
        let mut lengths = Vec::new();
        if let JsonForm::List(_) | JsonForm::Map(_) = self.form {
            for &(json, record) in slots {
                let start = items.len();
                let slot = |item| (Some(item).filter(|item: &&Json| !item.is_null()), record);
                match json.map(|json| &json.value) {
                    Some(JsonValue::Array(found)) => items.extend(found.iter().map(slot)),
                    Some(JsonValue::Object(found)) => {
                        keys.extend(found.iter().map(|(key, _)| key));
                        items.extend(found.iter().map(|(_, item)| slot(item)));
                    }
                    _ => {}
                }
                lengths.push(items.len() - start);
            }
        }
        let offsets = OffsetBuffer::from_lengths(lengths);
        Ok(match &self.form {
            JsonForm::Flat { parser, keeps_quotes } => {
                let texts = slots
                    .iter()
                    .map(|(json, _)| json.map(|json| if *keeps_quotes { json.text } else { json.content() }));
                let refuse = |Refusal(at, cause)| places(slots[at].1).refusal(&self.path, cause);
                parser.parse(&texts.collect::<Vec<_>>()).map_err(refuse)?
            }
            JsonForm::Struct(members) => Arc::new(members.decode(slots, places)?),
            JsonForm::List(decoder) => {
                Arc::new(ListArray::try_new(child(), offsets, decoder.decode(&items, places)?, nulls(slots))?)
            }
            JsonForm::Map(decoder) => {
                let parts =
                    vec![Arc::new(StringArray::from_iter_values(keys)), decoder.decode(&items, places)?];
                let entries = StructArray::try_new(children(child().data_type()).into(), parts, None)?;
                Arc::new(MapArray::try_new(child(), offsets, entries, nulls(slots), false)?)
            }
        })
    }
}
