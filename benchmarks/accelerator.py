"""Ten full-size replicas over 200 mm² of decoded pixels, on whichever Keras back end is set.

These are the networks alone, under XLA: mapping.py times the pipeline.

It needs only Keras and pydantic, so it also runs where there is JAX and no TensorFlow. The pixels
start in the host's memory, and the classes end there. Prints JSON.
"""

import argparse
import json
import math
import time

import keras
import numpy as np
from keras import ops

from lungtmb.models.histology.network import build_network, window_px
from lungtmb.models.histology.settings import HistologyNetwork
from lungtmb.slides.settings import PATCH_MM2

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tissue-mm2", type=float, default=200)
parser.add_argument("--replicas", type=int, default=10)
parser.add_argument("--block-cells", type=int, default=512)
parser.add_argument("--precision", default="mixed_float16")
given = parser.parse_args()

keras.config.set_dtype_policy(given.precision)
network = HistologyNetwork(context_px=527, width=1.0, dropout=0.0)
side_px = window_px(given.block_cells, network.context_px)
pixels = keras.Input((side_px, side_px, 3), dtype="uint8")
replicas = [build_network(network, 9) for _ in range(given.replicas)]
scores = sum(ops.softmax(replica(pixels)) for replica in replicas)
ensemble = keras.Model(pixels, ops.argmax(scores, axis=-1))
ensemble.compile(jit_compile=True)

block = np.random.default_rng(0).integers(256, size=(1, side_px, side_px, 3), dtype=np.uint8)
ensemble.predict_on_batch(block)  # compiles
blocks = math.ceil(given.tissue_mm2 / PATCH_MM2 / given.block_cells**2)
started = time.monotonic()
for _ in range(blocks):
    ensemble.predict_on_batch(block)
seconds = time.monotonic() - started
print(json.dumps({"backend": keras.backend.backend(), "blocks": blocks, "seconds": seconds}))
