"""Text queries as values, held against a naive version and tantivy."""

import functools
import itertools
import math
import pickle
import random
import shutil
from pathlib import Path

import pytest
import tantivy

import pilum
from pilum import col, distributed
from pilum.text import analyze, fuzzy, parse, phrase, prefix, words


@functools.cache
def edits(a, b):
    if not a or not b:
        return len(a + b)
    ways = [edits(a[1:], b) + 1, edits(a, b[1:]) + 1, edits(a[1:], b[1:]) + (a[0] != b[0])]
    return min(ways + [edits(a[2:], b[2:]) + 1] * (a[1:] != "" and a[:2] == b[1::-1]))


def phrase_count(row, sought, slop):
    places = [[at for at, word in enumerate(row) if word == one] for one in sought]
    starts = set()
    for chosen in itertools.product(*places):
        shifts = [at - offset for offset, at in enumerate(chosen)]
        if max(shifts) - min(shifts) <= slop:
            starts.add(min(shifts))
    return min(len(starts), *map(len, places))


class Naive:
    """Each query is a pair: pilum's value, and the score of each row that matches."""

    def __init__(self, rows, columns):
        self.columns = [{r["id"]: r[name].split() for r in rows if r[name] is not None} for name in columns]
        self.ids = set().union(*self.columns)

    def scored(self, tests, count=None):
        scores = {}
        for column in self.columns:
            mean = sum(map(len, column.values())) / len(column)
            holders = [sum(any(map(test, row)) for row in column.values()) for test in tests]
            idf = sum(math.log(1 + (len(column) - n + 0.5) / (n + 0.5)) for n in holders)
            for id, row in column.items():
                if f := count(row) if count else sum(map(tests[0], row)):
                    scores[id] = scores.get(id, 0) + idf * 2.2 * f / (f + 0.3 + 0.9 * len(row) / mean)
        return scores

    def query(self, rng, word, depth):
        match rng.randrange(9 if depth else 5):
            case 0:
                one = word()
                return words(one), self.scored([one.__eq__])
            case 1:
                both = dict.fromkeys([word(), word()])
                return words(" ".join(both), "all"), joined([self.scored([w.__eq__]) for w in both], all)
            case 2:
                sought, slop = list(dict.fromkeys(word() for _ in range(rng.randint(2, 3)))), rng.randrange(4)
                count = functools.partial(phrase_count, sought=sought, slop=slop)
                return phrase(" ".join(sought), slop), self.scored([w.__eq__ for w in sought], count)
            case 3:
                start = word()[: rng.randint(1, 3)]
                return prefix(start.upper()), self.scored([lambda found: found.startswith(start)])
            case 4:
                one, most = word(), rng.randint(1, 2)
                parts = [self.scored([one.__eq__]), self.scored([lambda found: edits(one, found) <= most])]
                return fuzzy(one, most), {id: score / 2 for id, score in joined(parts, any).items()}
            case 5:
                query, scores = self.query(rng, word, depth - 1)
                return query.boost(2.5), {id: 2.5 * score for id, score in scores.items()}
        (a, of_a), (b, of_b) = self.query(rng, word, depth - 1), self.query(rng, word, depth - 1)
        without = {id: score for id, score in of_a.items() if id not in of_b}
        return rng.choice(
            [(a & b, joined([of_a, of_b], all)), (a | b, joined([of_a, of_b], any)), (a & ~b, without)]
        )


def joined(parts, holds):
    ids = [id for id in set().union(*parts) if holds(id in part for part in parts)]
    return {id: sum(part.get(id, 0) for part in parts) for id in ids}


def vocabulary(rng):
    spelt = sorted({"".join(rng.choices("abcdéя", k=rng.randint(1, 6))) for _ in range(900)})
    rng.shuffle(spelt)
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(spelt) + 1)))
    return lambda: rng.choices(spelt, cum_weights=weights)[0]


def documents(rng, word, ids):
    def text(most):
        return None if rng.random() < 0.05 else " ".join(word() for _ in range(rng.randrange(most)))

    return [{"id": id, "body": text(16), "title": text(4)} for id in ids]


@pytest.mark.parametrize("columns", [["body"], ["title", "body"]])
def test_queries_match_and_score_as_defined_through_changes(write, columns):
    rng = random.Random(len(columns))
    word = vocabulary(rng)
    table = write(documents(rng, word, range(1500)))
    changes = [
        lambda: None,
        lambda: [table.create_index(name, "full_text", segment_rows=900) for name in columns],
        lambda: table.append(documents(rng, word, range(1500, 1600))),
        lambda: table.delete("id % 7 = 0"),
        table.optimize,
    ]
    for change in changes:
        change()
        naive = Naive(table.to_arrow().to_pylist(), columns)
        for turn in range(40):
            query, want = naive.query(rng, word, 2)
            if turn == 0:
                for other, scores in (naive.query(rng, word, 0) for _ in range(30)):
                    query, want = query | other, joined([want, scores], any)
            hits = table.search_text(columns, query, k=2000, columns="id")
            assert dict(zip(*hits.to_pydict().values(), strict=True)) == pytest.approx(want, rel=1e-4), query
            assert table.search_text(columns, query, k=5, offset=2, columns="id") == hits.slice(2, 5), query
            few = table.search_text(columns, query, filter="id < 9", columns="id")["id"].to_pylist()
            assert few == [id for id in hits["id"].to_pylist() if id < 9], query
            if turn < 3:
                assert (
                    distributed.search(map, table, "search_text", columns, query, 2000, columns="id") == hits
                )
            if columns == ["body"]:
                passing = col("body").matches(query)
                assert set(table.to_arrow("id", str(passing))["id"].to_pylist()) == set(want), query
                assert (
                    table.count(~passing)
                    == table.count(col("body").matches(~query))
                    == len(naive.ids) - len(want)
                )


def test_the_same_rows_match_as_in_tantivy(write):
    rng = random.Random(3)
    word = vocabulary(rng)
    rows = [row for row in documents(rng, word, range(2000)) if row["body"]]
    table = write(rows)
    table.create_index("body", "full_text")
    schema = tantivy.SchemaBuilder().add_text_field("body").add_integer_field("id", stored=True).build()
    index = tantivy.Index(schema)
    writer = index.writer(num_threads=1)
    for row in rows:
        writer.add_document(tantivy.Document(id=row["id"], body=row["body"]))
    writer.commit()
    index.reload()
    searcher = index.searcher()
    for _ in range(40):
        a, b, c = word(), word(), word()
        pairs = [
            (fuzzy(a), tantivy.Query.fuzzy_term_query(schema, "body", a, 1, True)),
            (prefix(a), tantivy.Query.regex_query(schema, "body", a + ".*")),
            ((words(a) | b) & ~words(c), index.parse_query(f"+({a} {b}) -{c}", ["body"])),
        ]
        pairs += [(phrase(f"{a} {b}", 2), index.parse_query(f'"{a} {b}"~2', ["body"]))] * (a != b)
        for ours, theirs in pairs:
            want = {searcher.doc(place)["id"][0] for _, place in searcher.search(theirs, 2000).hits}
            assert set(table.search_text("body", ours, k=2000)["id"].to_pylist()) == want, ours


def test_a_segment_of_format_version_1_answers_as_a_new_one_does(write, tmp_path):
    old = pilum.open(
        shutil.copytree(Path(__file__).parents[2] / "tests/format/golden_table/v1", tmp_path / "v1")
    )
    new = write(old.to_arrow(["id", "symbols"]))
    (index,) = [index for index in old.indexes() if index.kind == "full_text"]
    assert index.indexed_rows > 0
    for query in (prefix("su"), fuzzy("bsu"), phrase("bus suv", 2) & ~words("truck")):
        hits = old.search_text("symbols", query, columns="id")
        assert len(hits) > 0 and hits == new.search_text("symbols", query, columns="id")
        assert old.count(col("symbols").matches(query)) == new.count(col("symbols").matches(query))


def marked(table, query):
    (row,) = table.search_text("body", query, highlight=True).to_pylist()
    return [row["body"][span["start"] : span["end"]] for span in row["_matches"]]


def test_highlights_are_the_words_that_score_in_characters(write):
    table = write({"body": ["Ärger: the red Foxes ran, and a red hen 東京都 is running"]})
    table.create_index("body", "full_text", stem="english")
    assert marked(table, "fox runs ärger") == ["Ärger", "Foxes", "running"]
    assert marked(table, phrase("red fox") & ~words("cat")) == ["red", "Foxes"]
    assert marked(table, phrase("a hen", 1) | prefix("running") | fuzzy("rna")) == [
        "ran",
        "a",
        "hen",
        "running",
    ]
    assert marked(table, "東京都") == ["東京都"]
    lists = write({"body": [["a fox", None, "fox"]]})
    spans = lists.search_text("body", "fox", highlight=True, columns=[])["_matches"].to_pylist()
    assert spans == [[{"start": 2, "end": 5, "item": 0}, {"start": 0, "end": 3, "item": 2}]]


def test_source_code_is_split_into_the_words_of_its_names(write):
    terms = [token.term for token in analyze("parseHTTPResponse(utf8_URLs, i++)", tokenizer="code")]
    assert terms == ["parsehttpresponse", "parse", "http", "response", "utf8urls", "utf8", "urls", "i"]
    table = write({"body": ["parse_http_response", "def parseHttpResponse():", "response http parse"]})
    table.create_index("body", "full_text", tokenizer="code")
    assert table.count(col("body").matches(phrase("ParseHTTP"))) == 2
    assert table.count(col("body").matches("parsehttpresponse")) == 2
    assert table.analyze("body", "éA_b")[-1] == ("b", 1, 3, 4)


def test_a_query_is_a_value_and_its_text_stays_text(write):
    query = (words("it's", "all") | prefix("a') OR ('b").boost(0.5)) & ~fuzzy("x", 2) & "plain"
    assert repr(parse(repr(query))) == repr(pickle.loads(pickle.dumps(query))) == repr(query)
    table = write({"body": ["red AND fox", "red", None]})
    assert len(table.search_text("body", "red AND NOT fox*")) == 2
    assert table.to_arrow({"hit": col("body").matches(prefix("fo"))})["hit"].to_pylist() == [
        True,
        False,
        None,
    ]
    assert table.delete(col("body").matches(words("") & "fox")) == 1


def test_what_cannot_be_answered_is_refused_by_its_cause(write):
    table = write({"n": [1], "body": [" ".join(f"w{n}" for n in range(100_001))]})
    table.create_index("body", "full_text")
    assert len(table.search_text("body", prefix("w1"))) == 1
    refused = {
        "100000": prefix("w"),
        "edits": fuzzy("w", 3),
        "lacking": ~words("w"),
        "boost": words("w").boost(-1),
    }
    for cause, query in refused.items():
        with pytest.raises(pilum.InvalidInput, match=cause):
            table.search_text("body", query)
    with pytest.raises(pilum.InvalidInput, match="strings"):
        table.count(col("n").matches("w"))
    with pytest.raises(pilum.InvalidInput, match="no text query"):
        table.count("matches(body, lower('w'))")
    with pytest.raises(pilum.InvalidInput, match="full_text"):
        table.create_index(col("body").matches("w"), "bitmap")


def test_a_long_chain_of_queries_grows_at_either_end(write):
    start = words("a") | "b"
    assert repr(start | "c") == "words('a', 'any') OR 'b' OR 'c'"
    assert repr("d" | start) == "'d' OR words('a', 'any') OR 'b'"
    assert repr(start & start) == f"({start!r}) AND ({start!r})"
    chain = start
    for number in range(30_000):
        chain = chain | f"w{number}" if number % 2 else words(f"w{number}") | chain
    table = write({"id": [0, 1, 2], "body": ["w29999", "none", "w29998 b"]})
    assert table.search_text("body", chain)["id"].to_pylist() == [2, 0]


def test_highlights_of_strings_and_of_lists_can_follow_each_other(write):
    table = write({"title": ["red fox"], "tags": [["hen", "fox"]]})
    for column, match in [("title", {"start": 4, "end": 7}), ("tags", {"start": 0, "end": 3, "item": 1})] * 2:
        assert table.search_text(column, "fox", highlight=True)["_matches"].to_pylist() == [[match]]
    assert len(table.search_hybrid(None, [("title", "fox"), ("tags", "hen")])) == 1
