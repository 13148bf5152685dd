"""Searches real text by meaning, by words, and by both: the docstrings of Python's standard library.

Usage: python semantic_search.py ["a question"]
Needs `pip install pilum onnxruntime "tokenizers>=1" huggingface_hub`, and downloads all-MiniLM-L6-v2 (23 MB).
"""

import importlib
import inspect
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

import pilum

MODEL = "Xenova/all-MiniLM-L6-v2"
MODULES = """asyncio base64 calendar collections csv difflib functools gzip heapq inspect ipaddress itertools
    json logging math operator os os.path pathlib random re shutil socket statistics subprocess tarfile
    tempfile textwrap threading time urllib.parse uuid zipfile"""


class Embedder:
    def __init__(self) -> None:
        self.model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model_quantized.onnx"))
        self.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()

    def __call__(self, texts: list[str]) -> np.ndarray:
        """A row for each text: the sum of its tokens' vectors, whose length cosine distance ignores."""
        encoded = self.tokenizer.encode_batch(texts, padding=Padding(), truncation=Truncation(48))
        ids, mask = (
            np.array([text.ids for text in encoded]),
            np.array([text.attention_mask for text in encoded]),
        )
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        return (self.model.run(None, inputs)[0] * mask[..., None]).sum(1, np.float32)


def documented(owner: object, prefix: str) -> Iterator[dict[str, str]]:
    """The first paragraph about each public function of a module, and each method of its classes."""
    for name, member in list(vars(owner).items()):
        if name.startswith("_"):
            continue
        if inspect.isroutine(member) and (text := inspect.getdoc(member)):
            yield {"name": f"{prefix}.{name}", "text": " ".join(text.split("\n\n")[0].split())}
        elif inspect.isclass(member) and inspect.ismodule(owner):
            yield from documented(member, f"{prefix}.{name}")


def main(folder: Path, question: str) -> None:
    embed = Embedder()
    rows = (row for module in MODULES.split() for row in documented(importlib.import_module(module), module))
    table = pilum.write(rows, folder / "docstrings")
    table.add_columns(lambda batch: {"embedding": embed(batch["text"].to_pylist())}, "text", batch_size=64)
    table.create_index("embedding", "ivf_pq", metric="cosine")
    table.create_index("text", "full_text", stem="english", stop_words="english")

    vector, shown = ("embedding", embed([question])[0]), {"k": 3, "columns": ["name", "text"]}
    results = {
        "By meaning": table.search(*vector, **shown),
        "By words": table.search_text("text", question, **shown),
        "By both": table.search_hybrid(vector, ("text", question), **shown),
    }
    print(f"{question!r}, among {len(table):,} docstrings")
    for title, hits in results.items():
        print(f"\n{title}:")
        for hit in hits.to_pylist():
            print(f"  {hit['name']}: {hit['text'][:80]}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), sys.argv[1] if len(sys.argv) > 1 else "remove a folder and its files")
