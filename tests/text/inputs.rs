//! The column types that can be searched, the shape of results, and requests that are refused.

use std::sync::Arc;

use arrow_array::builder::{ListBuilder, StringBuilder};
use arrow_array::{ArrayRef, StringArray, StructArray};
use arrow_cast::cast;
use arrow_schema::{DataType, Field, Fields};
use pilum::TextMode::{All, Any, Phrase};
use pilum::{CancelToken, Control, Error, FullText, Profile, col};

use crate::common::{stream, table_of};
use crate::{hits, indexed, matching, rows, strings};

#[test]
fn every_kind_of_string_scores_the_same() {
    let plain: ArrayRef = Arc::new(StringArray::from(vec![
        Some("a red fox in the long grass"),
        None,
        Some("red"),
        Some("red"),
    ]));
    let wanted = hits(table_of(&rows(0, plain.clone())).search_text("body", "red fox"));
    assert_eq!(wanted.len(), 3);
    let field = |name, data_type, nullable| Arc::new(Field::new(name, data_type, nullable));
    for data_type in [
        DataType::LargeUtf8,
        DataType::Utf8View,
        DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into()),
        DataType::RunEndEncoded(
            field("run_ends", DataType::Int32, false),
            field("values", DataType::Utf8, true),
        ),
    ] {
        let table = table_of(&rows(0, cast(&plain, &data_type).unwrap()));
        assert_eq!(hits(table.search_text("body", "red fox")), wanted, "{data_type}");
        assert_eq!(
            hits(indexed(table, FullText::new()).search_text("body", "red fox")),
            wanted,
            "{data_type}"
        );
    }
}

#[test]
fn a_list_is_one_document_and_no_phrase_spans_its_strings() {
    let mut lists = ListBuilder::new(StringBuilder::new());
    lists.extend([
        Some([Some("new"), Some("york")]),
        None,
        Some([None, Some("New York")]),
        Some([Some("new"), Some("")]),
    ]);
    let (lists, item) = (lists.finish(), Arc::new(Field::new_list_field(DataType::Utf8, true)));
    for data_type in [
        DataType::List(item.clone()),
        DataType::new_large_list(DataType::LargeUtf8, true),
        DataType::ListView(item.clone()),
        DataType::FixedSizeList(item, 2),
    ] {
        let table = table_of(&rows(0, cast(&lists, &data_type).unwrap()));
        for table in [table.clone(), indexed(table, FullText::new().stop_words(["of"]))] {
            assert_eq!(matching(&table, "new york", Any), [0, 2, 3], "{data_type}");
            assert_eq!(matching(&table, "new york", All), [0, 2], "{data_type}");
            assert_eq!(matching(&table, "new york", Phrase), [2], "{data_type}");
            assert_eq!(matching(&table, "new of york", Phrase), [0; 0], "{data_type}");
        }
    }
}

#[test]
fn a_field_of_a_struct_can_be_searched() {
    let fields = Fields::from(vec![Field::new("title", DataType::Utf8, true)]);
    let nulls = Some(vec![true, false, true].into());
    let mut table =
        table_of(&rows(0, Arc::new(StructArray::new(fields, vec![strings(&["fox", "fox", "hen"])], nulls))));
    let unindexed = hits(table.search_text(["body", "title"], "fox"));
    assert_eq!(unindexed.iter().map(|hit| hit.0).collect::<Vec<_>>(), [0]);
    table.create_index(["body", "title"], FullText::new()).unwrap();
    assert_eq!(hits(table.search_text(["body", "title"], "fox")), unindexed);
}

#[test]
fn results_keep_their_schema_when_there_are_no_rows() {
    let all = rows(0, strings(&["fox"]));
    let mut emptied = indexed(table_of(&all), FullText::new());
    let full = emptied.search_text("body", "fox").run().unwrap();
    assert_eq!(
        full.schema().fields().iter().map(|field| field.name()).collect::<Vec<_>>(),
        ["id", "body", "_score"]
    );
    let mut searches = vec![emptied.search_text("body", ""), emptied.search_text("body", "fox").k(0)];
    emptied.delete(col("id").eq(0)).unwrap();
    searches
        .extend([emptied.search_text("body", "fox"), table_of(&all.slice(0, 0)).search_text("body", "fox")]);
    for search in searches {
        assert_eq!(search.run().unwrap(), full.slice(0, 0));
    }
}

#[test]
fn bad_requests_name_their_cause() {
    let mut table = table_of(&rows(0, strings(&["fox"])));
    let search = table.search_text("body", "fox");
    let errors = [
        (table.search_text("id", "1").run().unwrap_err(), "strings or lists of strings, not Int64"),
        (table.create_index("id", FullText::new()).unwrap_err(), "strings or lists of strings, not Int64"),
        (table.search_text("bodi", "").run().unwrap_err(), "did you mean \"body\""),
        (search.clone().weight(f32::NAN).run().unwrap_err(), "weight"),
        (search.clone().weight(-1.0).explain().unwrap_err(), "weight"),
        (search.clone().also_in("body", 2.0).run().unwrap_err(), "twice"),
        (search.clone().filter(col("size").eq(1)).run().unwrap_err(), "size"),
        (search.columns(["size"]).tasks().unwrap_err(), "size"),
        ("fuzzy".parse::<pilum::TextMode>().unwrap_err(), "fuzzy"),
    ];
    for (error, cause) in errors {
        assert!(matches!(error, Error::InvalidInput(_)) && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_search_can_be_explained_profiled_and_cancelled() {
    let mut table = indexed(table_of(&rows(0, strings(&["red fox", "hen"]))), FullText::new());
    table.append(stream(&rows(2, strings(&["fox"])))).unwrap();
    let search = table.search_text("body", "Red, FOX!").filter(col("id").lt(9));
    let plan = search.explain().unwrap();
    for line in ["[\"red\", \"fox\"]", "index segments: 1, unindexed rows: 1", "prefilter"] {
        assert!(plan.contains(line), "{plan}");
    }

    let profile = Profile::new();
    search.clone().control(Control::new().profile(&profile)).run().unwrap();
    assert_eq!(profile.plan(), plan);
    let phases: Vec<_> = profile.phases().into_iter().map(|(name, _)| name).collect();
    assert!(["look up", "read unindexed", "rank"].iter().all(|name| phases.contains(name)), "{phases:?}");

    let token = CancelToken::new();
    token.cancel();
    let cancelled = Control::new().cancel_token(token);
    assert!(matches!(search.control(cancelled.clone()).run(), Err(Error::Cancelled)));
    assert!(matches!(
        table.with_control(cancelled).create_index("body", FullText::new()),
        Err(Error::Cancelled)
    ));
}
