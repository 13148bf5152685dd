"""Reranks a hybrid search with a cross-encoder, among the functions of Python's standard library.

The search is quick, and finds a few dozen candidates in any number of rows. The cross-encoder reads the
question together with each of them, which ranks better and is far too slow for a whole table.

Usage: python rerank.py ["a question"]
Needs `pip install pilum sentence-transformers`, and downloads two models of 90 MB each.
"""

import importlib
import inspect
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from sentence_transformers import CrossEncoder, SentenceTransformer

import pilum

MODULES = "base64 calendar difflib glob gzip heapq json math os os.path random re shutil statistics tempfile"
CANDIDATES, SHOWN = 30, 3


def functions() -> Iterator[dict[str, str]]:
    for module in MODULES.split():
        for name, function in inspect.getmembers(importlib.import_module(module), inspect.isroutine):
            if not name.startswith("_") and (text := inspect.getdoc(function)):
                yield {"name": f"{module}.{name}", "text": " ".join(text.split("\n\n")[0].split())}


def show(title: str, hits: pa.Table) -> None:
    print(f"\n{title}:")
    for hit in hits.slice(0, SHOWN).to_pylist():
        print(f"  {hit['name']}: {hit['text'][:80]}")


def main(folder: Path, question: str) -> None:
    embed = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode
    table = pilum.write(functions(), folder / "functions")
    table.add_columns(lambda batch: {"embedding": embed(batch["text"].to_pylist())}, "text")
    table.create_index("text", "full_text", stem="english", stop_words="english")

    hits = table.search_hybrid(
        ("embedding", embed(question)), ("text", question), k=CANDIDATES, columns=["name", "text"]
    )
    print(f"{question!r}, among {len(table):,} functions")
    show("Fused by rank", hits)

    judge = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2")
    relevance = judge.predict([(question, text) for text in hits["text"].to_pylist()])
    show("Reranked", hits.append_column("relevance", [relevance]).sort_by([("relevance", "descending")]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), sys.argv[1] if len(sys.argv) > 1 else "how do I find out how big a file is")
