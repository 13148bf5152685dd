"""Trains a small network on PNG images that are stored as blobs, in a new shuffled order each epoch.

Needs `pip install 'pilum[torch]' pillow`. The images are drawn here: discs, squares and crosses.
"""

import io
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn
from torch.utils.data import DataLoader

import pilum
from pilum.torch import MapDataset, ShuffledDataset

SIDE, IMAGES, EPOCHS = 32, 3000, 3
SHAPES = ("disc", "square", "cross")


def drawings() -> Iterator[dict[str, Any]]:
    rng = random.Random(0)
    for number in range(IMAGES):
        label, size = rng.randrange(len(SHAPES)), rng.randint(10, 18)
        left, top = rng.randrange(SIDE - size), rng.randrange(SIDE - size)
        right, bottom = left + size, top + size
        image, file = Image.new("L", (SIDE, SIDE)), io.BytesIO()
        pen = ImageDraw.Draw(image)
        if SHAPES[label] == "cross":
            pen.line((left, top, right, bottom), 255, 2)
            pen.line((left, bottom, right, top), 255, 2)
        else:
            (pen.ellipse if SHAPES[label] == "disc" else pen.rectangle)((left, top, right, bottom), 255)
        image.save(file, "PNG")
        yield {"split": "test" if number % 10 == 0 else "train", "label": label, "image": file.getvalue()}


def decode(batch: dict[str, Any]) -> dict[str, Any]:
    pixels = np.stack([np.asarray(Image.open(io.BytesIO(file))) for file in batch["image"]])
    return batch | {"image": torch.from_numpy(pixels)[:, None] / 255}


def main(folder: Path) -> None:
    table = pilum.write(drawings(), folder / "shapes", blobs=["image"])
    columns = ["image", "label"]
    training = ShuffledDataset(table, 32, columns, "split = 'train'", decode, seed=1)
    loader = DataLoader(training, batch_size=None, num_workers=2, persistent_workers=True)
    test = next(iter(DataLoader(MapDataset(table, columns, "split = 'test'", decode), batch_size=IMAGES)))

    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(1, 16, 7, stride=2),
        nn.ReLU(),
        nn.AdaptiveMaxPool2d(1),
        nn.Flatten(),
        nn.Linear(16, len(SHAPES)),
    )
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    for epoch in range(EPOCHS):
        training.set_epoch(epoch)
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(batch["image"]), batch["label"]).backward()
            optimizer.step()
        accuracy = (network(test["image"]).argmax(1) == test["label"]).float().mean()
        print(f"epoch {epoch}: {accuracy:.0%} of the test images are right")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
