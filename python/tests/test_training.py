"""Resuming at another world size, mixtures of tables, and packed tokens."""

import collections
import itertools

import numpy as np
import pyarrow as pa
import pytest
from torch.utils.data import DataLoader

import pilum
from pilum.torch import MapDataset, Mixture, Packed, Rows, ShuffledDataset


def flat(batches, column="id"):
    return [value for batch in batches for value in batch[column].tolist()]


def test_an_epoch_that_is_resumed_at_other_sizes_gives_each_row_once(table):
    seen, position = [], 0
    for world_size, batch_size, batches in [(4, 32, 5), (3, 50, 2), (7, 16, 3), (2, 64, None)]:
        for rank in range(world_size):
            dataset = ShuffledDataset(table, batch_size, "id", seed=3, rank=rank, world_size=world_size)
            dataset.set_epoch(2, start=position)
            taken = list(itertools.islice(DataLoader(dataset, None, num_workers=2 * (rank == 6)), batches))
            seen += flat(taken)
        position = dataset.position(len(taken))
        assert position == len(seen)
    assert sorted(seen) == list(range(3000))
    with pytest.raises(pilum.InvalidInput, match="cannot start"):
        dataset.set_epoch(0, start=3001)


@pytest.fixture
def sources(write):
    return [
        write({"id": np.arange(1000), "text": ["large"] * 1000}),
        write({"text": ["small"] * 30, "id": np.arange(1000, 1030, dtype=np.int32)}),
    ]


def test_a_mixture_has_exact_shares_and_goes_through_each_source_evenly(sources):
    dataset = ShuffledDataset(Mixture(sources, [5, 2], samples=350, source_column="source"), 50)
    seen = collections.Counter()
    for epoch in range(4):
        dataset.set_epoch(epoch)
        batches = list(dataset)
        assert collections.Counter(flat(batches, "source")) == {0: 250, 1: 100}
        for batch in batches:
            assert batch["text"] == ["small" if row >= 1000 else "large" for row in batch["id"]]
            assert batch["source"].tolist() == (batch["id"] >= 1000).tolist()
            assert 0 < batch["source"].sum() < 50
        seen.update(flat(batches))
    assert {seen[row] for row in range(1000)} == {1}
    assert {seen[row] for row in range(1000, 1030)} == {13, 14}
    assert flat(DataLoader(dataset, None, num_workers=2)) == flat(batches)


def test_a_mixture_takes_filtered_rows_and_refuses_what_cannot_be_mixed(sources, write):
    few = Rows(sources[0], "id", "id < 3")
    mixed = MapDataset(Mixture([few, Rows(sources[1].path, "id")], [1, 0]))
    assert sorted(flat(DataLoader(mixed, 2))) == [0, 1, 2]
    for parts, weights, cause in [
        (sources, [1], "2 sources and 1 weights"),
        (sources, [1, float("nan")], "weights must"),
        (sources, [0, 0], "weights must"),
        ([few, sources[1]], [1, 1], "has the columns"),
        ([few, write({"id": ["a"]})], [1, 1], "differ in type"),
        ([few, Rows(sources[0], "id", "id < 0")], [1, 1], "no samples"),
    ]:
        with pytest.raises(pilum.InvalidInput, match=cause):
            Mixture(parts, weights)
    with pytest.raises(pilum.InvalidInput, match="its own columns"):
        ShuffledDataset(few, 2, filter="id = 1")


@pytest.mark.parametrize("separator", [None, 70_000])
@pytest.mark.parametrize("length", [1, 7, 64])
def test_packed_sequences_are_the_documents_end_to_end(write, length, separator):
    sizes = np.random.default_rng(0).choice([0, 1, 7, 30, 200], 100)
    documents = [[row * 500 + at for at in range(size)] for row, size in enumerate(sizes)]
    table = write({"id": range(101), "tokens": pa.array([*documents, None], pa.list_(pa.uint16()))})
    table.delete("id < 5")
    packed = Packed(table, "tokens", length, separator=separator, filter="id != 50")
    (batch,) = DataLoader(MapDataset(packed), len(packed))
    tokens = batch["tokens"].flatten().tolist()

    kept = {row: document for row, document in enumerate(documents) if document and row >= 5 and row != 50}
    order = list(dict.fromkeys(token // 500 for token in tokens if token != separator))
    assert order != sorted(order)
    ended = [kept[row] + [separator] * (separator is not None) for row in [*order, *kept.keys() - order]]
    whole = [(token, at) for document in ended for at, token in enumerate(document)]
    whole = whole[: len(whole) // length * length]
    assert batch["tokens"].shape == (len(whole) // length, length)
    assert tokens == [token for token, _ in whole]
    positions = [min(at, place % length) for place, (_, at) in enumerate(whole)]
    assert batch["position_ids"].flatten().tolist() == positions
    assert sorted(flat(ShuffledDataset(packed, 16), "tokens")) == sorted(batch["tokens"].tolist())


def test_packed_tables_are_mixed_by_tokens(write):
    books, chats = write({"tokens": [[1] * 1000] * 4}), write({"tokens": [[2] * 5] * 300})
    mixture = Mixture([Packed(source, "tokens", 10) for source in (books, chats)], [1, 3], samples=200)
    assert collections.Counter(np.ravel(flat(ShuffledDataset(mixture, 8), "tokens"))) == {1: 500, 2: 1500}
    with pytest.raises(pilum.InvalidInput, match="lists of integers"):
        Packed(write({"tokens": ["text"]}), "tokens", 10)
    with pytest.raises(pilum.InvalidInput, match="null among"):
        MapDataset(Packed(write({"tokens": [[1, None]]}), "tokens", 2))[0]


def test_a_loader_reads_a_branch(table):
    branch = table.branch("curated")
    branch.delete("id >= 100")
    table.delete("id < 50")
    for start in ("fork", "spawn"):
        loader = DataLoader(
            ShuffledDataset(branch, 32, "id"), None, num_workers=1, multiprocessing_context=start
        )
        assert sorted(flat(loader)) == list(range(100))


def test_a_loader_s_workers_share_the_default_cache(table, monkeypatch):
    def capacities(context):
        opened = pilum.open(table.path, context=context)
        dataset = ShuffledDataset(opened, 1000, "id", transform=lambda _: context.cache_stats()["capacity"])
        return set(DataLoader(dataset, None, num_workers=2))

    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    (share,) = capacities(context := pilum.Context())
    assert share == pytest.approx(context.cache_stats()["capacity"] / 8, 1e-3)
    assert capacities(pilum.Context(cache=1 << 20)) == {1 << 20}
