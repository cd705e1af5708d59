"""Named random streams, so that no value depends on the order or the amount of other work."""

import hashlib

import numpy as np


def random_stream(seed: int, *names: str) -> np.random.Generator:
    digest = hashlib.sha256("/".join((str(seed), *names)).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))
