"""Text queries, substrings, Hamming search and multivectors, beside tantivy and Lance.

Usage: python retrieval.py text FILE.arrow      its column "body" holds prose
       python retrieval.py ngram FILE.arrow     its column "content" holds source files
       python retrieval.py hamming FILE.arrow   its column "vector" holds embeddings, whose signs are the bits
       python retrieval.py multi FILE.arrow     its column "tokens" holds lists of unit vectors
"""

import bisect
import collections
import functools
import random
import re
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


def ngram(data: pa.Table, folder: Path) -> None:
    """Each substring is a name that is in three files at most, less its first and last letters."""
    data = pa.table({"id": np.arange(len(data)), "content": data["content"]})
    files = data["content"].to_pylist()
    holders = collections.Counter(name for file in files for name in set(re.findall(r"[A-Za-z_]{12,}", file)))
    rare = sorted(name[1:-1] for name, count in holders.items() if count <= 3)
    parts = random.Random(0).sample(rare, 50)
    plain, ours = pilum.write(data, folder / "plain"), pilum.write(data, folder / "pilum")
    ours.create_index("content", "ngram")
    theirs = lance.write_dataset(data, folder / "lance")
    theirs.create_scalar_index("content", "NGRAM")
    searches = {
        "pilum": lambda where: ours.to_arrow(["id"], where),
        "scan": lambda where: plain.to_arrow(["id"], where),
        "lance": lambda where: theirs.to_table(["id"], filter=where),
    }
    wanted = [[at for at, file in enumerate(files) if part in file] for part in parts]
    times = {}
    for name, search in searches.items():
        times[name], found = timed(search, [f"contains(content, '{part}')" for part in parts])
        assert [sorted(rows["id"].to_pylist()) for rows in found] == wanted, name
    report("rare substring, µs", times["pilum"], lance=times["lance"])
    report("rare substring, µs", times["pilum"], scan=times["scan"])


def nearest(column: pa.Array, queries: list[Any], metric: str, kind: str, folder: Path) -> None:
    """Lance gets its quickest setting: for each refine factor, the fewest probes that reach the recall."""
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

    print(
        f"pilum reaches {recall(list(map(search, queries))):.3f}, and its exact search takes {exact:,.0f} µs"
    )

    def peer(probes: int, refine: int | None) -> Callable[[Any], pa.Table]:
        settings = {"column": "v", "k": 10, "nprobes": probes, "refine_factor": refine, "metric": metric}
        return lambda query: theirs.to_table(["id", "_distance"], nearest=settings | {"q": query})

    @functools.cache
    def reached(probes: int, refine: int | None) -> float:
        return recall(list(map(peer(probes, refine), queries)))

    times: list[float] = []
    for refine in [None] if kind == "IVF_FLAT" else [64, 32, 16, 8, 4, 2]:
        if times and times[-1] > min(times):
            break
        doubling = (1 << power for power in range(partitions.bit_length()))
        if enough := next((probes for probes in doubling if reached(probes, refine) >= 0.95), 0):
            span = range(enough // 2 + 1, enough + 1)
            probes = span[bisect.bisect_left(span, 0.95, key=functools.partial(reached, refine=refine))]
            times.append(timed(peer(probes, refine), queries)[0])
            setting = f"{probes} probes and a refine factor of {refine}"
            print(
                f"Lance reaches {reached(probes, refine):.3f} in {times[-1]:,.0f} µs with {setting}",
                flush=True,
            )
    report(f"{metric}, µs", timed(search, queries)[0], lance=min(times))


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
        {"text": text, "ngram": ngram, "hamming": hamming, "multi": multi}[sys.argv[1]](rows, Path(temporary))
