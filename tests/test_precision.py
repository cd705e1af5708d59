import numpy as np
import pytest

from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.interface import MapSetup
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.slides.tiles import tiled_slides


@pytest.mark.slow
def test_maps_at_a_gpus_precision_agree_with_float32(smoke, profile, monkeypatch):
    rows = read_frame(smoke / "data/split/slides.csv").head(4)
    slides = tiled_slides(rows, smoke / "data/synthesize", profile("smoke").tiles)

    def scores():
        weights = read_json(smoke / "data/calibrate/class_weights.json")
        model = LungCnnHisto.load(smoke / "data/train_histology", MapSetup(weights, 128)).ensemble
        return np.concatenate([model.at_patches(s, s.tissue(), 128)[:, 0] for s in slides])

    exact = scores()
    monkeypatch.setattr("lungtmb.learning.runtime.configure", lambda: "GPU")
    reduced = scores()

    assert not np.array_equal(reduced, exact)
    classes = [each.argmax(axis=1) for each in (exact, reduced)]
    assert np.mean(classes[0] == classes[1]) >= 0.995
    shares = [np.bincount(each, minlength=9) / len(each) for each in classes]
    np.testing.assert_allclose(*shares, rtol=0, atol=0.005)
