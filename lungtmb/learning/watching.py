"""Shows a fit's losses while it runs: in the progress line, and to TensorBoard.

`tensorboard --logdir local/losses` draws them. Writing them needs TensorFlow alone. Nothing here
shapes a result, so the work store leaves this module out of its keys.
"""

import hashlib
from pathlib import Path
from statistics import fmean

import tensorflow as tf

from lungtmb.pipeline.locations import local_folder

STEPS_PER_POINT = 10


class LossLog:
    """The losses of the fit in `folder`. A resumed fit continues its own curves."""

    def __init__(self, name: str, folder: Path) -> None:
        # The folds of a model can have one name, and so can one network in two experiments.
        tag = hashlib.sha256(bytes(folder.resolve())).hexdigest()[:6]
        self._writer = tf.summary.create_file_writer(
            str(local_folder() / "losses" / f"{name} ({tag})"), flush_millis=5000
        )
        self._recent: list[float] = []
        self._latest: dict[str, float] = {}

    def add_step(self, step: int, loss: float) -> None:
        """Notes a step's loss. Each point of the curve is the mean of ten."""
        self._recent.append(loss)
        if step % STEPS_PER_POINT == 0:
            self.add("loss", step, fmean(self._recent))
            self._recent.clear()

    def add(self, curve: str, step: int, value: float) -> None:
        """Adds a point to a curve."""
        self._latest[curve] = value
        # `tf.summary.scalar` would need TensorBoard to be installed.
        summary = tf.compat.v1.Summary(value=[{"tag": curve, "simple_value": value}])
        with self._writer.as_default():
            tf.summary.experimental.write_raw_pb(summary.SerializeToString(), step)

    def note(self) -> str:
        """The latest losses, for a progress line."""
        latest = self._latest or ({"loss": fmean(self._recent)} if self._recent else {})
        return ", ".join(f"{curve} {value:.3f}" for curve, value in latest.items())

    def close(self) -> None:
        """Writes what is left."""
        self._writer.close()
