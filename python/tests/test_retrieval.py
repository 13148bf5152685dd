"""Pages, groups, several rankings, hashes and multivectors, held against naive versions."""

from itertools import chain

import numpy as np
import pyarrow as pa
import pytest

import pilum
from pilum import distributed


def ids(hits):
    return hits["id"].to_pylist()


def clustered(rng, count, dimension):
    centres = np.random.default_rng(0).normal(size=(40, dimension))
    return (centres[rng.integers(0, 40, count)] + 0.7 * rng.normal(size=(count, dimension))).astype("f4")


@pytest.fixture(scope="module")
def chunks(tmp_path_factory):
    """One document has half the rows, and some rows have none."""
    rng = np.random.default_rng(1)
    count = 20_000
    docs = np.where(rng.random(count) < 0.5, 0, rng.integers(1, 6000, count))
    rows = pa.table(
        {
            "id": range(count),
            "doc": pa.array([f"d{doc}" for doc in docs], mask=docs % 500 == 1),
            "v": pa.FixedSizeListArray.from_arrays(clustered(rng, count, 24).ravel(), 24),
            "body": [" ".join(f"w{n}" for n in rng.zipf(1.5, rng.integers(1, 9))) for _ in range(count)],
        }
    )
    table = pilum.write(rows[:-100], tmp_path_factory.mktemp("chunks") / "t")
    table.create_index("v", "ivf_pq")
    table.create_index("body", "full_text")
    table.append(rows[-100:])
    table.delete("id % 11 = 0")
    return table


def searches(seed):
    query = clustered(np.random.default_rng(seed), 1, 24)[0]
    return [
        ("search", "v", query),
        ("search_text", "body", "w3 w9"),
        ("search_hybrid", ("v", query), ("body", "w3 w9")),
    ]


@pytest.mark.parametrize("seed", range(4))
def test_pages_never_repeat_or_skip_a_row(chunks, seed):
    for verb, *sought in searches(seed):
        search = getattr(chunks, verb)
        seen = [id for offset in range(0, 280, 7) for id in ids(search(*sought, k=7, offset=offset))]
        assert len(set(seen)) == len(seen) == 280, verb
        few = {"filter": "id < 600", "k": 50}
        seen = [id for offset in range(0, 650, 50) for id in ids(search(*sought, offset=offset, **few))]
        assert sorted(seen) == sorted(ids(search(*sought, filter="id < 600", k=1000))), verb
        page = {"k": 7, "offset": 70, "recall": 1} if verb != "search_text" else {"k": 7, "offset": 70}
        assert distributed.search(map, chunks, verb, *sought, **page) == search(*sought, **page), verb


def best_groups(hits, size):
    groups = {}
    for id, doc in zip(ids(hits), hits["doc"].to_pylist(), strict=True):
        groups.setdefault(doc, []).append(id)
    return [group[:size] for group in groups.values()]


@pytest.mark.parametrize("size", [1, 3])
def test_groups_are_those_of_the_whole_ranking(chunks, size):
    for (verb, *sought), exact in zip(searches(size), [{"recall": 1}, {}], strict=False):
        search = getattr(chunks, verb)
        want = best_groups(search(*sought, k=len(chunks), columns=["id", "doc"], **exact), size)
        for offset in (0, 5, 300):
            page = {"k": 5, "offset": offset, "group_by": "doc", "group_size": size} | exact
            assert ids(search(*sought, **page)) == [*chain(*want[offset : offset + 5])], (verb, offset)
            assert distributed.search(map, chunks, verb, *sought, **page) == search(*sought, **page)


def test_pages_of_groups_never_repeat_one_and_batches_have_their_own(chunks):
    for verb, *sought in searches(9):
        pages = [getattr(chunks, verb)(*sought, k=9, offset=at, group_by="doc") for at in range(0, 180, 9)]
        assert len(set(pa.concat_tables(pages)["doc"].to_pylist())) == 180, verb
    queries = clustered(np.random.default_rng(2), 3, 24)
    page = {"k": 40, "group_by": "doc", "group_size": 2, "recall": 1}
    assert ids(chunks.search("v", queries, **page)) == [
        *chain(*(ids(chunks.search("v", q, **page)) for q in queries))
    ]
    for bad, cause in [
        ({"group_by": "v"}, "plain values"),
        ({"group_by": "doc", "group_size": 0}, "group_size"),
    ]:
        with pytest.raises(pilum.InvalidInput, match=cause):
            chunks.search("v", queries, **bad)


def test_any_number_of_rankings_are_fused(chunks):
    first, second = clustered(np.random.default_rng(3), 2, 24)
    bound = chunks.search("v", first, k=20, recall=1)["_distance"][-1].as_py()
    rankings = [chunks.search("v", query, k=50, recall=1, max_distance=bound) for query in (first, second)]
    rankings += [chunks.search_text("body", words, k=50) for words in ("w5", "w7 w8")]
    want = {}
    for weight, hits in zip([1, 2, 3, 4], rankings, strict=True):
        for rank, id in enumerate(ids(hits), 1):
            want[id] = want.get(id, 0) + weight / (60 + rank)
    vectors, texts = [("v", first), ("v", second)], [("body", "w5"), ("body", "w7 w8")]
    hits = chunks.search_hybrid(
        vectors, texts, [1, 2, 3, 4], k=20, columns="id", recall=1, max_distance=bound
    )
    assert hits.column_names == ["id", "_score", "_distance", "_distance_2", "_text_score", "_text_score_2"]
    assert hits["_score"].to_pylist() == pytest.approx(sorted(want.values())[:-21:-1])
    assert hits["_score"].to_pylist() == pytest.approx([want[id] for id in ids(hits)])


@pytest.mark.parametrize(
    ("length", "kind"), [(8, pa.binary(8)), (13, pa.binary()), (32, pa.list_(pa.uint8(), 32))]
)
def test_hamming_distances_count_the_bits_that_differ(write, length, kind):
    rng = np.random.default_rng(length)
    hashes = np.packbits(clustered(rng, 30_020, 8 * length) > 0, axis=1)
    queries, hashes = hashes[:20], hashes[20:]
    values = [None if id == 5 else bytes(row) for id, row in enumerate(hashes)]
    values = values if length < 32 else [value and list(value) for value in values]
    table = write(pa.table({"id": range(len(hashes)), "h": pa.array(values, kind)}))
    distances = np.unpackbits(hashes ^ queries[0], axis=1).sum(1)
    want = [id for id in np.argsort(distances, kind="stable") if id != 5][:50]
    for query in (queries[0], bytes(queries[0]), queries[0].view("i1")):
        hits = table.search("h", query, k=50, metric="hamming")
        assert (ids(hits), hits["_distance"].to_pylist()) == (want, distances[want].tolist())
    table.create_index("h", "ivf_pq", metric="hamming")
    table.delete("id % 9 = 4")
    assert table.measure_recall("h", queries) >= 0.95
    assert table.measure_recall("h", filter="id % 2 = 0") >= 0.95
    for hits in (
        table.search("h", queries[0], probes=30),
        distributed.search(map, table, "search", "h", queries[0]),
    ):
        assert hits["_distance"].to_pylist() == distances[ids(hits)].tolist()
    with pytest.raises(pilum.InvalidInput, match="bytes"):
        table.search("h", [0.5] * length)
    with pytest.raises(pilum.InvalidInput, match=r"bits|values"):
        table.search("h", [1] * (length + 1))


def late_interaction(query, row, metric):
    query, row = query.astype("f8"), row.astype("f8")
    if metric == "cosine":
        query, row = (side / np.linalg.norm(side, axis=1, keepdims=True) for side in (query, row))
    return (((query[:, None] - row) ** 2).sum(2) if metric == "l2" else 1 - query @ row.T).min(1).sum()


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
@pytest.mark.parametrize("is_clustered", [True, False])
def test_multivectors_are_scored_by_late_interaction(write, metric, is_clustered):
    rng = np.random.default_rng(4)

    def matrices(count, most):
        sizes = rng.integers(1, most, count)
        vectors = clustered(rng, sizes.sum(), 16) if is_clustered else rng.normal(size=(sizes.sum(), 16))
        return np.split(vectors.astype("f4"), sizes.cumsum()[:-1])

    rows, queries = matrices(4000, 12), matrices(60, 7)
    table = write({"id": range(3900), "m": rows[:3900]})
    table.append([{"id": -1, "m": None}, {"id": -2, "m": []}])
    want = np.array([late_interaction(queries[0], row, metric) for row in rows])
    hits = table.search("m", queries[0], k=5000, metric=metric, columns="id")
    assert hits.column_names == ["id", "_distance"]
    assert hits["_distance"].to_pylist() == pytest.approx(np.sort(want[:3900]), abs=1e-4)
    assert ids(table.search("m", queries[0], metric=metric)) == np.argsort(want[:3900])[:10].tolist()
    table.create_index("m", "ivf_pq", metric=metric)
    table.append({"id": range(3900, 4000), "m": rows[3900:]})
    table.delete("id % 10 = 3")
    for _ in range(2):
        assert "ivf_pq" in table.explain("search", "m", queries[0])
        assert table.measure_recall("m", queries) >= 0.95
        assert table.measure_recall("m", filter="id % 2 = 0", recall=0.9) >= 0.9
        for hits in (
            table.search("m", queries[0]),
            distributed.search(map, table, "search", "m", queries[0]),
        ):
            assert hits["_distance"].to_pylist() == pytest.approx(want[ids(hits)], abs=1e-4)
            assert len(hits) == 10 and all(id % 10 != 3 for id in ids(hits))
        table.optimize()
    assert table.search("m", queries[:2], k=2)["_query"].to_pylist() == [0, 0, 1, 1]
