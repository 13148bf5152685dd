"""Mines driving scenes with one SQL statement: filter, search, join, group and sort.

Which labels go with the sedan scenes from this spring that look most like a given one?
Needs `pip install 'pilum[datafusion,duckdb]'`: the same statement runs in both. The scenes are synthetic.
"""

import contextlib
import tempfile

import datafusion
import numpy as np

import pilum

SCENES, DIMENSIONS = 50_000, 64
LABELS = np.array(["cyclist", "roadworks", "tunnel", "snow", "crossing", "animal"])

QUERY = """
    SELECT label, count(*) AS scenes, count(DISTINCT device) AS devices, min(_distance) AS nearest
    FROM vector_search('scenes', 'embedding', $example, 2000,
                       'vehicle = ''sedan'' AND time >= ''2025-03-01'' AND time < ''2025-06-01''') AS hits
    LEFT JOIN pilum_scan('labels') AS labels USING (scene)
    GROUP BY label
    ORDER BY scenes DESC, label
"""


def main() -> None:
    rng = np.random.default_rng(0)
    looks = rng.normal(size=(len(LABELS), DIMENSIONS))
    subject = rng.integers(0, len(LABELS), SCENES)
    scenes = pilum.write(
        {
            "scene": np.arange(SCENES),
            "device": rng.integers(0, 1000, SCENES),
            "time": np.datetime64("2025-01-01", "s") + rng.integers(0, 365 * 86_400, SCENES),
            "vehicle": rng.choice(["sedan", "van", "truck"], SCENES),
            "embedding": (looks[subject] + rng.normal(size=(SCENES, DIMENSIONS))).astype(np.float32),
        },
        "scenes",
    )
    scenes.create_index("embedding", "ivf_pq", metric="cosine")
    scenes.create_index("vehicle", "bitmap")
    scenes.create_index("time", "btree")

    labelled = rng.choice(SCENES, SCENES // 2, replace=False)
    pilum.write({"scene": labelled, "label": LABELS[subject[labelled]]}, "labels")

    session = datafusion.SessionContext()
    pilum.datafusion.register_functions(session)
    session.sql(QUERY, example=looks[0].tolist()).show()

    pilum.duckdb.connect().sql(QUERY, params={"example": looks[0].tolist()}).show()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main()
