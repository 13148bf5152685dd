"""Text queries, Hamming search and multivectors, beside tantivy and Lance.

Usage: python retrieval.py text FILE.arrow      its column "body" holds prose
       python retrieval.py hamming FILE.arrow   its column "vector" holds embeddings, whose signs are the bits
       python retrieval.py multi FILE.arrow     its column "tokens" holds lists of unit vectors
"""

import random
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
import tantivy
from lance.query import BooleanQuery, MatchQuery, Occur

import pilum
from pilum.text import fuzzy, phrase, prefix, words


def timed(search: Callable[[Any], Any], queries: Sequence[Any]) -> tuple[float, list[Any]]:
    """The microseconds that a query takes in the best of three runs, and the results."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        found = [search(query) for query in queries]
        times.append(time.perf_counter() - start)
    return min(times) * 1e6 / len(queries), found


def report(case: str, ours: float, **peers: float) -> None:
    others = ", ".join(f"{name} {figure:,.1f}" for name, figure in peers.items())
    print(f"{case:24} pilum {ours:,.1f}; {others}; {min(peers.values()) / ours:.2f}x", flush=True)


def text(data: pa.Table, folder: Path) -> None:
    data = data.select(["body"])
    bodies = data["body"].to_pylist()
    ours = pilum.write(data, folder / "pilum")
    ours.create_index("body", "full_text")
    theirs = lance.write_dataset(data, folder / "lance")
    theirs.create_scalar_index("body", "INVERTED", with_position=True, stem=False, remove_stop_words=False)
    (folder / "tantivy").mkdir()
    schema = tantivy.SchemaBuilder().add_text_field("body").build()
    index = tantivy.Index(schema, str(folder / "tantivy"))
    writer = index.writer()
    for body in bodies:
        writer.add_document(tantivy.Document(body=body))
    writer.commit()
    writer.wait_merging_threads()
    index.reload()
    searcher = index.searcher()
    size = sum(file.stat().st_size for file in (folder / "tantivy").iterdir())
    report("index, MB", ours.indexes()[0].bytes / 1e6, tantivy=size / 1e6)

    rng = random.Random(0)
    rows = (
        [w.lower() for w in body.split() if w.isascii() and w.isalpha()] for body in rng.sample(bodies, 2000)
    )
    triples = [row[:3] for row in rows if len(row) > 2][:200]
    long = [word for row in triples for word in row if len(word) > 5][:100]
    typos = [word[:2] + word[3:] for word in long]

    def parsed(pattern: str) -> Callable[[Any], Any]:
        return lambda three: index.parse_query(pattern.format(*three), ["body"])

    def boolean(three: list[str]) -> BooleanQuery:
        either, last = MatchQuery(" ".join(three[:2]), "body"), MatchQuery(three[2], "body")
        return BooleanQuery([(Occur.MUST, either), (Occur.MUST_NOT, last)])

    cases: dict[str, tuple[Any, ...]] = {
        f"fuzzy, {edits} edits": (
            typos,
            lambda word, edits=edits: fuzzy(word, edits),
            lambda word, edits=edits: tantivy.Query.fuzzy_term_query(schema, "body", word, edits),
            lambda word, edits=edits: MatchQuery(word, "body", fuzziness=edits),
        )
        for edits in (1, 2)
    }
    starts = [word[:4] for word in long]
    cases |= {
        "prefix": (
            starts,
            prefix,
            lambda w: tantivy.Query.fuzzy_term_query(schema, "body", w, 0, prefix=True),
            None,
        ),
        "(a or b) and not c": (
            triples,
            lambda t: (words(t[0]) | t[1]) & ~words(t[2]),
            parsed("+({} {}) -{}"),
            boolean,
        ),
        "(a or b) and c": (triples, lambda t: (words(t[0]) | t[1]) & t[2], parsed("+({} {}) +{}"), None),
        "phrase with slop": (triples, lambda t: phrase(" ".join(t), 2), parsed('"{} {} {}"~2'), None),
    }
    searches = {
        "pilum": lambda query: ours.search_text("body", query, columns="_rowid"),
        "tantivy": lambda query: searcher.search(query, 10, count=False),
        "lance": lambda query: theirs.to_table(["_score"], full_text_query=query, limit=10),
    }
    for case, (inputs, *builders) in cases.items():
        pairs = zip(searches.items(), builders, strict=True)
        times = {name: timed(search, list(map(build, inputs)))[0] for (name, search), build in pairs if build}
        report(f"{case}, µs", times.pop("pilum"), **times)


def nearest(column: pa.Array, queries: list[Any], metric: str, kind: str, folder: Path) -> None:
    """Lance gets the first of these settings that reaches the recall."""
    data = pa.table({"id": np.arange(len(column)), "v": column})
    ours = pilum.write(data, folder / "pilum")
    ours.create_index("v", "ivf_pq", metric=metric)
    theirs = lance.write_dataset(data, folder / "lance")
    partitions = int(np.sqrt(len(column)))
    theirs.create_index("v", kind, metric=metric, num_partitions=partitions, num_sub_vectors=16)

    def search(query: Any, **options: Any) -> pa.Table:
        return ours.search("v", query, columns="id", **options)

    exact, truths = timed(lambda query: search(query, recall=1), queries)

    def recall(results: list[pa.Table]) -> float:
        """Rows that tie with the true last count."""
        pairs = zip(queries, results, truths, strict=True)
        found = (
            search(query, recall=1, filter=pilum.col("_rowid").isin(hits["id"]))["_distance"].to_numpy()
            <= truth["_distance"][-1].as_py()
            for query, hits, truth in pairs
        )
        return sum(int(near.sum()) for near in found) / (10 * len(queries))

    took, results = timed(search, queries)
    print(f"pilum reaches {recall(results):.3f}, and its exact search takes {exact:,.0f} µs")
    refines = [None] if kind == "IVF_FLAT" else [4, 16, 64]
    for probes, refine in (
        (probes, refine) for probes in (4, 8, 16, 24, 32, 48, 64, 128, 256) for refine in refines
    ):
        settings = {"column": "v", "k": 10, "nprobes": probes, "refine_factor": refine, "metric": metric}

        def peer(query: Any, settings: Any = settings) -> pa.Table:
            return theirs.to_table(["id", "_distance"], nearest=settings | {"q": query})

        reached = recall(list(map(peer, queries)))
        if reached >= 0.95:
            break
    print(f"Lance reaches {reached:.3f} with {probes} probes and a refine factor of {refine}")
    report(f"{metric}, µs", took, lance=timed(peer, queries)[0])


def hamming(data: pa.Table, folder: Path) -> None:
    vectors = data["vector"].combine_chunks().flatten().to_numpy().reshape(len(data), -1)
    bits = np.packbits(vectors > vectors.mean(0), axis=1)
    column = pa.FixedSizeListArray.from_arrays(bits[200:].ravel(), bits.shape[1])
    nearest(column, list(bits[:200]), "hamming", "IVF_FLAT", folder)


def multi(data: pa.Table, folder: Path) -> None:
    column = data["tokens"].combine_chunks()
    nearest(column[30:], [np.array(row, "f4") for row in column[:30].to_pylist()], "cosine", "IVF_PQ", folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        rows = pa.ipc.open_file(pa.memory_map(sys.argv[2])).read_all()
        {"text": text, "hamming": hamming, "multi": multi}[sys.argv[1]](rows, Path(temporary))
