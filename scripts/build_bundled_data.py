"""Build simulator/files/bundled from the files of distribution packages.

Usage: python scripts/build_bundled_data.py DIRECTORY

DIRECTORY holds the unpacked packages that bundled/CREDITS.md lists. Requires `pip install rdata`.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import rdata
from scipy.sparse import csr_array
from sklearn.datasets import load_svmlight_file

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "simulator" / "files" / "bundled"
STALK_COLORS = "cinnamon buff red gray orange brown pink white yellow"
# The attributes and levels in the column order of the LIBSVM version, which omits stalk-root.
MUSHROOM_LEVELS = {
    "cap-shape": "conical bell flat knobbed sunken convex",
    "cap-surface": "scaly smooth grooves fibrous",
    "cap-color": "cinnamon buff red gray brown pink green purple white yellow",
    "bruises?": "bruises no",
    "odor": "almond creosote foul musty anise none pungent spicy fishy",
    "gill-attachment": "attached free",
    "gill-spacing": "close crowded",
    "gill-size": "broad narrow",
    "gill-color": "buff red gray chocolate black orange brown pink green purple white yellow",
    "stalk-shape": "enlarging tapering",
    "stalk-surface-above-ring": "scaly smooth silky ibrous",
    "stalk-surface-below-ring": "scaly smooth silky ibrous",
    "stalk-color-above-ring": STALK_COLORS,
    "stalk-color-below-ring": STALK_COLORS,
    "veil-type": "partial",
    "veil-color": "yellow orange white brown",
    "ring-number": "two one none",
    "ring-type": "pendant none evanescent large flaring",
    "spore-print-color": "buff chocolate black orange brown green purple white yellow",
    "population": "abundant clustered numerous scattered several solitary",
    "habitat": "woods grasses meadows leaves paths urban waste",
}


def save_arrays(name, **arrays):
    np.savez_compressed(OUTPUT_DIRECTORY / f"{name}.npz", **arrays)


def save_columns(name, frame):
    columns = {
        key: column.to_numpy() if column.dtype.kind in "if" else column.fillna("").to_numpy(str)
        for key, column in frame.items()
    }
    save_arrays(name, **columns)


def build_bundled_data(directory):
    def find_file(name):
        return next(directory.rglob(name))

    features, labels = load_svmlight_file(find_file("heart_scale"))
    save_arrays("heart_scale", X=features.toarray(), y=labels)

    frame = rdata.read_rda(find_file("Mushroom.rda"))["Mushroom"]
    indicators = [
        frame[k] == level for k, text in MUSHROOM_LEVELS.items() for level in text.split()
    ]
    matrix = csr_array(np.column_stack(indicators).astype(np.uint8))
    arrays = {name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape")}
    labels = np.where(frame["class"] == "edible", 2, 1)
    save_arrays("mushrooms", **arrays, format=b"csr", y=labels)

    save_columns("penguins", pd.read_csv(find_file("penguins.csv")))
    longley = pd.read_csv(find_file("longley.csv"), index_col="Obs")
    save_columns("longley", longley.set_axis(["y", *(f"x{i}" for i in range(1, 7))], axis=1))
    shutil.copyfile(find_file("carroll-alice.txt"), OUTPUT_DIRECTORY / "alice.txt")


if __name__ == "__main__":
    build_bundled_data(Path(sys.argv[1]))
