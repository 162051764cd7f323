"""Trains under the patch, and exports files that do not need this package.

python examples/export.py FOLDER
"""

from __future__ import annotations

import argparse
from pathlib import Path

import keras
import tensorflow as tf
from sklearn.datasets import load_digits

import tf_reduce_ops as tro


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the two models")
    folder = parser.parse_args().folder
    saved, lite = folder / "saved_model", folder / "model.tflite"

    images, labels = load_digits(return_X_y=True)
    model = keras.Sequential(
        [
            keras.Input((64,)),
            keras.layers.Dense(32, "relu"),
            keras.layers.LayerNormalization(),
            keras.layers.Dense(10, "softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    with tro.patched():
        model.fit(images, labels, epochs=10, verbose=0)
        model.export(str(saved))

    # By default the converter refuses all but LiteRT's built-in ops.
    lite.write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(saved)).convert())
    print(f"Wrote {saved} and {lite}.")


if __name__ == "__main__":
    main()
