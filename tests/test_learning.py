import random
import subprocess
import sys
from itertools import product

import keras
import numpy as np
import pytest
import tensorflow as tf
from skimage.color import lab2rgb, rgb2lab, rgb2yiq
from skimage.filters import gaussian

from lungtmb.errors import DivergedError, LungtmbError
from lungtmb.learning.augmentation import defocus, orient, stain_changes
from lungtmb.learning.batches import batches
from lungtmb.learning.fit import EarlyStopping, Task, Trainer, fit
from lungtmb.learning.optimizer import Optimizer
from lungtmb.learning.runtime import seed_keras
from lungtmb.learning.settings import Augmentation
from lungtmb.learning.transforms import recolor
from lungtmb.learning.windows import GLASS, read_block, read_squares, sources, unpacked
from lungtmb.pipeline.frames import read_frame

pytestmark = pytest.mark.slow


def test_windows_equal_the_mirrored_slide(tiled, pink_noise, stored_pixels):
    slides = [tiled(pink_noise(150, 200)), tiled(pink_noise(30, 70, seed=1), size_px=128)]
    mirrored = [np.pad(stored_pixels(s), [(300, 300)] * 2 + [(0, 0)], "symmetric") for s in slides]
    places = np.random.default_rng(0).integers((0, -200, -200), (2, 200, 200), (40, 3), np.int32)
    windows = read_squares(sources(slides), tf.constant(places), 99).numpy()
    for window, (slide, y, x) in zip(windows, places, strict=True):
        assert (window == mirrored[slide][300 + y :, 300 + x :][:99, :99]).all()


def test_unpacked_tiles_give_the_same_windows_within_their_reach(tiled, pink_noise):
    slide, patches = tiled(pink_noise(200, 520)), np.zeros((25, 65), bool)
    patches[1, 15] = True
    near = unpacked(slide, patches, reach_px=70)
    places = tf.constant([[0, 8 - 70, 120 - 70], [0, 0, 0]])
    packed, plain = (read_squares(sources([each]), places, 148) for each in (slide, near))
    np.testing.assert_array_equal(plain, packed)
    assert len(list(near.folder.glob("*.rgb"))) < len(list(slide.folder.glob("*.jpg"))) / 2


def test_a_block_has_the_pixels_of_a_window(tiled, pink_noise):
    pixels = pink_noise(90, 1500)
    pixels[:, 300:] = 243  # so that far tiles are not stored
    slide = tiled(pixels)
    near = unpacked(slide, slide.tissue(), 8)
    boxes = [((-250, -3), (527, 300)), ((5, 70), (60, 9)), ((-9, -100), (150, 1700))]
    for each, (corner, shape) in product((slide, near), boxes):
        square = read_squares(sources([each]), tf.constant([[0, *corner]]), max(shape))
        expected = square[0, : shape[0], : shape[1]]
        np.testing.assert_array_equal(read_block(each, corner, shape), expected)


def test_tiles_that_were_not_stored_read_as_glass(tiled):
    slide = tiled(np.full((100, 100, 3), 235, np.uint8))
    assert (read_squares(sources([slide]), tf.zeros((1, 3), "int32"), 80).numpy() == GLASS).all()


def test_batches_run_no_python(tiled, pink_noise):
    source = sources([tiled(pink_noise(64, 64))])
    dataset = batches(
        lambda key: (read_squares(source, tf.zeros((2, 3), "int32"), 8), key), 0, 0, 1
    )
    graph = dataset._as_serialized_graph().numpy()
    assert b"DecodeJpeg" in graph
    assert b"PyFunc" not in graph


def test_the_orientations_are_the_symmetries_of_a_square():
    square = np.arange(9, dtype=np.float32).reshape(3, 3)
    turned = orient(tf.constant([square] * 8), tf.range(8)).numpy()
    expected = {np.rot90(each, k).tobytes() for each in (square, square.T) for k in range(4)}
    assert {each.tobytes() for each in turned} == expected


def recolored(image, draws, stain=0, **limits):
    """An image in 0 to 1, changed by each row of three draws for its stain and four others."""
    limits = Augmentation(**dict.fromkeys(Augmentation.model_fields, 0) | limits)
    images, draws = np.float32([255 * image] * len(draws)), np.float32(draws)
    return recolor(images, stain_changes(draws[:, :3], stain), draws[:, 3:], limits).numpy() / 255


def test_each_colour_draw_changes_its_own_quality(pink_noise):
    image = pink_noise(16, 16).astype(np.float32) / 400
    limits = {"brightness": 0.1, "contrast": 0.2, "saturation": 0.3, "hue": 0.05}
    bright, steep, vivid, turned, same = recolored(image, np.eye(5, 7, 3), **limits)
    mean = image.mean(axis=(0, 1))

    def chroma(rgb):
        return rgb2yiq(rgb)[..., 1:] @ [1, 1j]

    np.testing.assert_allclose(same, image, atol=1e-5)
    np.testing.assert_allclose(bright, image + 0.1, atol=1e-5)
    np.testing.assert_allclose(steep, mean + 1.2 * (image - mean), atol=1e-5)
    np.testing.assert_allclose(chroma(vivid), 1.3 * chroma(image), atol=1e-3)
    np.testing.assert_allclose(chroma(turned), np.exp(0.1j * np.pi) * chroma(image), atol=1e-3)


@pytest.mark.parametrize("draws", [(1, 0, 0), (0, 1, 0), (0, 0, 1), (-1, -1, 1)])
def test_stain_agrees_with_scaling_every_pixel_in_lab(pink_noise, draws):
    image = pink_noise(32, 32).astype(np.float32) / 275
    image[0, 0] = 1
    white = np.array([100, 0, 0])
    expected = lab2rgb(white + (rgb2lab(image) - white) * (1 + 0.15 * np.array(draws)))
    stained = recolored(image, [[*draws, 0, 0, 0, 0]], stain=0.15)[0]
    assert abs(stained - expected).mean() < 0.3 * abs(image - expected).mean()
    np.testing.assert_allclose(stained[0, 0], 1, atol=1e-6)


def test_stain_and_colour_at_once_equal_one_after_the_other(pink_noise):
    image, draws = pink_noise(16, 24) / 400, [[0.9, -0.7, 0.5, 0.4, -0.8, 0.6, 1]]
    limits = {"brightness": 0.1, "contrast": 0.2, "saturation": 0.3, "hue": 0.05}
    in_turn = recolored(recolored(image, draws, stain=0.1)[0], draws, **limits)
    np.testing.assert_allclose(recolored(image, draws, stain=0.1, **limits), in_turn, atol=1e-5)


def test_defocus_is_a_gaussian_blur(pink_noise):
    image = pink_noise(20, 28).astype(np.float32) / 255
    blurred, sharp = defocus(tf.constant([image, image]), tf.constant([1.0, -0.3]), 1.0).numpy()
    expected = gaussian(image, 1, mode="reflect", truncate=2, channel_axis=-1)
    np.testing.assert_allclose(blurred, expected, atol=1e-5)
    assert (sharp == image).all()


def small_network():
    image = keras.Input((8, 8, 3))
    x = keras.layers.BatchNormalization()(keras.layers.Conv2D(4, 3)(image))
    x = keras.layers.Dropout(0.3)(keras.layers.GlobalAveragePooling2D()(x))
    return keras.Model(image, keras.layers.Dense(1, dtype="float32")(x))


def brightness_sample(key):
    levels = tf.random.stateless_uniform([16], key)
    return tf.cast(tf.ones([16, 8, 8, 3]) * 255 * levels[:, None, None, None], tf.uint8), levels


def squared_error(targets, outputs):
    return tf.reduce_mean((outputs[:, 0] - targets) ** 2)


def test_the_optimiser_moves_each_weight_as_keras_would(profile):
    changes = {"rounds": 1, "steps_per_round": 20, "learning_rate": 0.01, "weight_decay": 0.5}
    settings = profile("smoke").train_weak.fit.model_copy(update=changes)
    images, targets = brightness_sample([0, 0])
    seed_keras(0)
    ours = small_network()
    seed_keras(0)
    theirs = small_network()
    optimizer = Optimizer(ours, settings)
    schedule = keras.optimizers.schedules.CosineDecay(0.0, 19, warmup_target=0.01, warmup_steps=1)
    adamw = keras.optimizers.AdamW(schedule, weight_decay=0.5)
    adamw.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    start = flat(ours)
    for _ in range(4):
        optimizer.minimize(lambda: squared_error(targets, ours(images)))
        with tf.GradientTape() as tape:
            loss = squared_error(targets, theirs(images))
        adamw.apply(tape.gradient(loss, theirs.trainable_variables), theirs.trainable_variables)
    assert abs(flat(ours) - start).max() > 0.02
    np.testing.assert_allclose(flat(ours), flat(theirs), atol=1e-5)


@pytest.fixture
def train(profile, tmp_path):
    """Fits the small network in a named folder, and gives its weights and history."""
    base = profile("smoke").train_weak.fit

    def run(name, validation_loss=None, patience=9, member=0, loss=squared_error):
        folder = tmp_path / name
        folder.mkdir(exist_ok=True)
        stopping = validation_loss and EarlyStopping(validation_loss, patience)
        settings = base.model_copy(
            update={"rounds": 6, "steps_per_round": 15, "learning_rate": 0.03}
        )
        fit(Task(name, member, small_network, brightness_sample, loss, stopping), settings, folder)
        network = small_network()
        network.load_weights(folder / "network.weights.h5")
        return flat(network), read_frame(folder / "history.csv")

    return run


def flat(network):
    return np.concatenate([weights.ravel() for weights in network.get_weights()])


def scripted(*losses):
    """A validation loss that follows a script, and notes the weights that it was shown."""

    def validation_loss(network):
        validation_loss.seen.append(flat(network))
        loss = losses[len(validation_loss.seen) - 1]
        if loss is None:
            raise KeyboardInterrupt
        return loss

    validation_loss.seen = []
    return validation_loss


@pytest.mark.parametrize(
    ("losses", "is_lean"),
    [((6, 5, 4, 3, 2, 1), False), ((6, 1, 4, 3, 2, 5), False), ((6, 5, 4, 3, 2, 1), True)],
)
def test_an_interrupted_fit_resumes_to_the_same_weights(train, losses, is_lean, monkeypatch):
    if is_lean:
        monkeypatch.setattr("lungtmb.learning.fit.MOST_PLAIN_ACTIVATIONS", 0)
    weights, history = train("calm", scripted(*losses))
    with pytest.raises(KeyboardInterrupt):
        train("broken", scripted(*losses[:3], None))
    remaining = scripted(*losses[3:])
    resumed_weights, resumed_history = train("broken", remaining)
    assert len(remaining.seen) == 3
    assert (resumed_weights == weights).all()
    assert resumed_history.equals(history)


def test_early_stopping_keeps_the_best_round(train):
    validation_loss = scripted(3, 1, 2, 2, 0, 0)
    weights, history = train("stopped", validation_loss, patience=2)
    assert history.validation_loss.tolist() == [3, 1, 2, 2]
    assert (weights == validation_loss.seen[1]).all()


def test_other_users_of_pythons_generator_do_not_change_the_starting_weights():
    def start(disturb):
        seed_keras(3)
        disturb()
        return flat(small_network())

    np.testing.assert_array_equal(start(random.random), start(int))


IN_A_STAGE = """
tune_process()
start_tensorflow()
import keras
assert not sys.modules.keys() & KERAS_EXTRAS
import matplotlib
"""
IN_A_NOTEBOOK = """
start_tensorflow()
import keras
keras.wrappers.SKLearnClassifier(keras.Sequential())
"""


@pytest.mark.parametrize("program", [IN_A_STAGE, IN_A_NOTEBOOK], ids=["stage", "notebook"])
def test_keras_starts_without_its_extras_only_in_a_process_of_our_own(program):
    code = f"""
import sys
from lungtmb.learning.startup import KERAS_EXTRAS, start_tensorflow
from lungtmb.pipeline.process import tune_process
{program}"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_subclassed_network_with_a_batch_norm_can_be_trained(profile):
    class Subclassed(keras.Model):
        def __init__(self):
            super().__init__()
            self.norm = keras.layers.BatchNormalization()
            self(np.zeros((1, 8, 8, 3)))

        def call(self, images):
            return self.norm(images)[:, 0, 0]

    task = Task("", 0, Subclassed, brightness_sample, squared_error)
    trainer = Trainer(task, profile("smoke").train_weak.fit)
    trainer.step(*next(iter(batches(brightness_sample, 0, 0, 1))))
    assert trainer.network.norm.moving_mean.numpy().min() > 50


def test_members_differ(train):
    assert (train("first")[0] != train("second", member=1)[0]).any()


def test_divergence_fails_loudly(train):
    with pytest.raises(DivergedError, match="diverged by step 15"):
        train("wild", loss=lambda targets, outputs: tf.reduce_mean(tf.sqrt(outputs - 1e9)))


def test_running_out_of_memory_names_the_setting_and_other_errors_pass(train):
    def greedy(targets, outputs):
        # TensorFlow's own allocator would try again for ten seconds.
        hoard = tf.numpy_function(lambda: np.empty(2**50, np.float32), [], tf.float32)
        return squared_error(targets, outputs) + tf.reduce_sum(hoard)

    def faulty(targets, outputs):
        return tf.debugging.check_numerics(squared_error(targets, outputs) / 0, "no number")

    with pytest.raises(LungtmbError, match=r"large ran out of memory .* `fit.batch_size`"):
        train("large", loss=greedy)
    with pytest.raises(tf.errors.InvalidArgumentError, match="no number"):
        train("faulty", loss=faulty)


def test_losses_are_shown_while_a_fit_runs(train, tmp_path, capsys):
    _, history = train("watched", scripted(6, 5, 4, 3, 2, 1))
    (events,) = tmp_path.glob("local/losses/watched*/events.out.tfevents.*")
    curves = {"loss": {}, "validation loss": {}}
    for record in tf.data.TFRecordDataset(str(events)):
        event = tf.compat.v1.Event.FromString(record.numpy())
        for value in event.summary.value:
            curves[value.tag][event.step] = value.simple_value
    assert curves["validation loss"] == dict(zip(history.step, [6, 5, 4, 3, 2, 1], strict=True))
    assert np.mean([*curves["loss"].values()]) == pytest.approx(history.loss.mean())
    assert f"loss {curves['loss'][90]:.3f}, validation loss 1.000" in capsys.readouterr().err


@pytest.mark.parametrize("is_lean", [False, True])
@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16", "mixed_float16"])
def test_learns_at_each_precision(train, policy, is_lean, monkeypatch):
    if is_lean:
        monkeypatch.setattr("lungtmb.learning.fit.MOST_PLAIN_ACTIVATIONS", 0)
    if policy != "float32":  # take the path that a GPU takes, the only place where it is used
        monkeypatch.setattr("lungtmb.learning.runtime.configure", lambda: "GPU")
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        _, history = train(policy)
    finally:
        keras.config.set_dtype_policy(previous)
    assert history.loss.iloc[-1] < 0.3 * history.loss.iloc[0]
