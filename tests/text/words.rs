//! What counts as a word, in many scripts and under each setting.

use pilum::TextMode::{All, Any, Phrase};
use pilum::{FullText, Index, Language, Table, TextMode};

use crate::common::{stream, table_of};
use crate::{hits, indexed, matching, rows, strings};

/// Checks each query against `bodies`, both in a segment and appended after the index was made.
#[track_caller]
fn assert_finds(settings: FullText, bodies: &[&str], cases: &[(&str, TextMode, &[i64])]) {
    let all = rows(0, strings(bodies));
    let mut appended = indexed(table_of(&all.slice(0, 0)), settings.clone());
    appended.append(stream(&all)).unwrap();
    for table in [indexed(table_of(&all), settings), appended] {
        for &(query, mode, ids) in cases {
            assert_eq!(matching(&table, query, mode), ids, "{mode} of {query:?}");
        }
    }
}

#[test]
fn anything_but_letters_and_digits_separates_words() {
    let bodies = ["The dog's e-mail: a_b@c.org", "dogs—cats…2.5km", "don’t"];
    let cases: &[(_, _, &[i64])] = &[
        ("DOG", Any, &[0]),
        ("e mail a b c org", Phrase, &[0]),
        ("cats 2 5km", Phrase, &[1]),
        ("km", Any, &[]),
        ("don't", Phrase, &[2]),
    ];
    assert_finds(FullText::new(), &bodies, cases);
}

#[test]
fn no_character_of_a_query_is_syntax() {
    let bodies = ["cats and dogs", "cats", "not dogs", "body"];
    let cases: &[(_, _, &[i64])] = &[
        ("cats -dogs", All, &[0]),
        ("cats AND dogs", Phrase, &[0]),
        ("NOT \"dogs", All, &[2]),
        ("cat* ca?s cats~2^3", Any, &[0, 1]),
        ("body:(cats\0\\", Any, &[0, 1, 3]),
        ("", Any, &[]),
        (" \t*?!", All, &[]),
        ("\"\"", Phrase, &[]),
    ];
    assert_finds(FullText::new(), &bodies, cases);
}

#[test]
fn case_and_equivalent_forms_are_one_word() {
    let same = [
        ("Straße", "STRASSE"),
        ("ΟΔΟΣ", "οδος"),
        ("МОСКВА", "Москва"),
        ("İSTANBUL", "istanbul"),
        ("cafe\u{301}", "CAFÉ"),
        ("ﬁnal", "final"),
        ("Ｒｕｓｔ１２", "rust12"),
        ("hy\u{AD}phen", "hyphen"),
        ("Java™", "java"),
        ("ｶﾞｲﾄﾞ", "ガイド"),
        ("\u{1112}\u{1161}\u{11AB}\u{1100}\u{1173}\u{11AF}", "한글"),
        ("हिन्दी।", "हिन्दी"),
    ];
    let (first, second): (Vec<_>, Vec<_>) = same.into_iter().unzip();
    let ids: Vec<_> = (0..same.len() as i64).map(|id| [id]).collect();
    for (bodies, queries) in [(&first, &second), (&second, &first)] {
        let cases: Vec<_> = queries.iter().zip(&ids).map(|(&query, id)| (query, Phrase, &id[..])).collect();
        assert_finds(FullText::new(), bodies, &cases);
    }
    assert_finds(FullText::new(), &["हिन्दी", "café"], &[("हि", Any, &[]), ("cafe", Any, &[])]);
}

#[test]
fn chinese_and_japanese_are_found_by_any_stretch() {
    let bodies =
        ["我爱北京天安门。", "京都の猫はRustが好きです", "東京都、京の北", "서울에서 만나요", "ภาษาไทยง่าย"];
    let cases: &[(_, _, &[i64])] = &[
        ("北京", Any, &[0]),
        ("京", Any, &[0, 1, 2]),
        ("猫", All, &[1]),
        ("门", Phrase, &[0]),
        ("天安门", Phrase, &[0]),
        ("天安 北京", All, &[0]),
        ("天安 北京", Phrase, &[]),
        ("北京 天安门", Phrase, &[0]),
        ("京都", Any, &[1, 2]),
        ("東京都", All, &[2]),
        ("都京", Any, &[]),
        ("rust", Any, &[1]),
        ("はrustが好き", Phrase, &[1]),
        ("서울", Any, &[3]),
        ("ไทย", Phrase, &[4]),
    ];
    assert_finds(FullText::new(), &bodies, cases);
}

#[test]
fn words_are_whole_at_any_length_and_offset() {
    let word = |length: usize| "x".repeat(length) + "y";
    let bodies: Vec<_> = (0..300)
        .map(|length| format!("{}{} é{}", " ".repeat(length % 67), word(length), word(length)))
        .collect();
    let table = indexed(table_of(&rows(0, strings(&bodies))), FullText::new());
    for length in 0..300 {
        assert_eq!(matching(&table, &word(length).to_uppercase(), Any), [length as i64]);
        assert_eq!(matching(&table, &format!("É{}", word(length)), Any), [length as i64]);
    }
}

#[test]
fn accents_fold_on_request_but_letters_stay_apart() {
    let bodies = ["Crème brûlée", "creme", "Łódź smørrebrød", "がき", "мой ёж", "שָׁלוֹם"];
    let cases: &[(_, _, &[i64])] = &[
        ("creme", Any, &[0, 1]),
        ("crème", Any, &[0, 1]),
        ("lodz smorrebrod", Phrase, &[2]),
        ("かき", Any, &[]),
        ("еж", Any, &[4]),
        ("мои", Any, &[]),
        ("שלום", Any, &[5]),
    ];
    assert_finds(FullText::new().fold_accents(true), &bodies, cases);
}

#[test]
fn stemming_unites_the_forms_of_a_word() {
    let bodies = ["She runs daily", "RUNNING dogs", "a runway"];
    assert_finds(FullText::new(), &bodies, &[("run", Any, &[])]);
    assert_finds(
        FullText::new().stem(Language::English),
        &bodies,
        &[("run", Any, &[0, 1]), ("runs dog", Phrase, &[1])],
    );
    assert_finds(
        FullText::new().stem("Russian".parse().unwrap()),
        &["Книги", "кино"],
        &[("книгами", Any, &[0])],
    );
    let error = "klingon".parse::<Language>().unwrap_err().to_string();
    assert!(error.contains("klingon") && error.contains("english"), "{error}");
}

#[test]
fn stop_words_are_not_searched_or_counted_but_keep_their_place() {
    let settings = FullText::new().stop_words(["THE", "of", "的"]);
    let bodies = ["king of Spain", "the king, Spain", "king in Spain", "我的猫"];
    let cases: &[(_, _, &[i64])] = &[
        ("the of", Any, &[]),
        ("the king", All, &[0, 1, 2]),
        ("the king of spain", Phrase, &[0, 2]),
        ("king spain", Phrase, &[1]),
        ("的", Any, &[]),
        ("我的猫", Phrase, &[3]),
    ];
    assert_finds(settings.clone(), &bodies, cases);
    let found = hits(indexed(table_of(&rows(0, strings(&bodies))), settings).search_text("body", "king"));
    assert!(found[0].1 == found[1].1 && found[1].1 > found[2].1, "{found:?}");
}

#[test]
fn settings_are_stored_with_the_index() {
    let folder = tempfile::tempdir().unwrap();
    let settings = FullText::new()
        .stem(Language::English)
        .fold_accents(true)
        .positions(false)
        .stop_words(FullText::ENGLISH_STOP_WORDS);
    let table =
        Table::create(folder.path(), stream(&rows(0, strings(&["the cafés opened", "open cafe"])))).unwrap();
    drop(indexed(table, settings.clone()));
    let table = Table::open(folder.path()).unwrap();
    assert_eq!(table.indexes().unwrap()[0].index, Index::FullText(settings));
    assert_eq!(matching(&table, "a cafe opens", All), [0, 1]);
    assert_eq!(matching(&table, "a cafe opens", Phrase), [0]);
}
