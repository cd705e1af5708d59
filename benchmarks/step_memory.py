"""The peak memory of one training step of each network, plain and lean. Prints JSON lines.

By default it is counted from the step's graph at a GPU's precision, with nothing run: the most
bytes that are alive at once. That leaves out cuDNN's working memory and the CUDA context.
`--run` runs real steps on this machine's device instead; on a CPU, give a smaller `--share`.
"""

import argparse
import json
import multiprocessing
import resource
import time
from collections import Counter, deque
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from lungtmb.learning.startup import start_tensorflow

start_tensorflow()

import keras
import tensorflow as tf
from studies import profile_parameters

from lungtmb.learning import fit, runtime
from lungtmb.learning.bag_layers import bag_cross_entropy
from lungtmb.models.histology import network as histology
from lungtmb.models.ws_s1 import network as ws_s1

# These give their inputs back without a copy.
VIEWS = {"Identity", "IdentityN", "Reshape", "StopGradient", "Squeeze", "ExpandDims"}
NETWORKS, CLASSES = ["WS-S1", "LungCNN-Histo"], 9


def trainer_and_batch(name: str, parameters, share: float = 1.0) -> tuple[fit.Trainer, tuple]:
    """A network's trainer, and a batch of random pixels: `share` of its windows or tiles."""
    if name == "LungCNN-Histo":
        settings = parameters.train_histology
        count, patches = max(1, round(share * settings.fit.batch_size)), settings.window_cells
        side = histology.window_px(patches, settings.network.context_px)
        targets = tf.random.stateless_uniform([count, patches, patches], [0, 0], -1, 2, tf.int32)
        build = partial(histology.build_network, settings.network, CLASSES)
        loss = histology.labelled_cross_entropy
    else:
        settings = parameters.train_weak
        bags, side = settings.fit.batch_size, settings.network.tile_px
        count = bags * max(1, round(share * settings.bag_tiles))
        targets = tf.cast(tf.range(bags) % 2, tf.float32)
        build, loss = partial(ws_s1.build_network, settings.network), bag_cross_entropy
    pixels = tf.random.stateless_uniform([count, side, side, 3], [0, 1], 0, 256, tf.int32)
    batch = tf.cast(pixels, tf.uint8), targets, tf.constant([0, 2], tf.int64)
    return fit.Trainer(fit.Task(name, 0, build, lambda _: batch[:2], loss), settings.fit), batch


def execution_order(graph: tf.Graph) -> list[tf.Operation]:
    """The operations that a call needs, each as soon as it is ready, as a GPU is handed them."""
    needs, waiting = {}, [*(output.op for output in graph.outputs), *graph.control_outputs]
    while waiting:
        if (operation := waiting.pop()) not in needs:
            needs[operation] = {each.op for each in operation.inputs} | {*operation.control_inputs}
            waiting += needs[operation]
    followers = {operation: [] for operation in graph.get_operations() if operation in needs}
    for operation in followers:
        for earlier in needs[operation]:
            followers[earlier].append(operation)
    order, ready = [], deque(operation for operation in followers if not needs[operation])
    while ready:
        order.append(ready.popleft())
        for later in followers[order[-1]]:
            needs[later].remove(order[-1])
            if not needs[later]:
                ready.append(later)
    return order


def peak_bytes(graph: tf.Graph) -> int:
    """The most bytes of tensors alive at once, if no operation overwrote its input."""
    order, buffer_of, sizes = execution_order(graph), {}, {}
    for operation in order:
        for number, output in enumerate(operation.outputs):
            is_view = operation.type in VIEWS
            buffer_of[output.name] = (
                buffer_of[operation.inputs[number].name] if is_view else output.name
            )
            sizes[output.name] = (output.shape.num_elements() or 0) * output.dtype.size
    order = [operation for operation in order if operation.type not in VIEWS]
    readers = Counter(buffer_of[each.name] for operation in order for each in operation.inputs)
    alive = peak = 0
    for operation in order:
        made, read = (
            [buffer_of[t.name] for t in ts] for ts in (operation.outputs, operation.inputs)
        )
        alive += sum(sizes[name] for name in made)
        peak = max(peak, alive)
        readers.subtract(read)
        alive -= sum(sizes[name] for name in {*made, *read} if not readers[name])
    return peak


def measure(name: str, is_lean: bool, given: argparse.Namespace) -> dict[str, object]:
    """One line of results. It sets this process up, and so needs one of its own."""
    fit.MOST_PLAIN_ACTIVATIONS = 0 if is_lean else float("inf")
    device = runtime.configure()
    if policy := given.precision or (None if given.run else "mixed_bfloat16"):
        keras.config.set_dtype_policy(policy)
        runtime.configure = lambda: "GPU"  # for the executor and graph optimisers that a GPU gets
    trainer, batch = trainer_and_batch(name, profile_parameters(given.profile), given.share)
    graph = trainer.step.graph(*batch)
    variables = trainer.network.variables + trainer.optimizer.variables
    result = {
        "network": name,
        "lean": is_lean,
        "precision": keras.config.dtype_policy().name,
        "batch": batch[0].shape.as_list(),
        "fit_petaflop": round(trainer.flop / 1e15, 4),
        "graph_gb": round((peak_bytes(graph) + sum(v.numpy().nbytes for v in variables)) / 1e9, 2),
    }
    if given.run:
        idle_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        trainer.step(*batch).numpy()
        started = time.monotonic()
        trainer.step(*batch).numpy()
        result |= {"device": device, "step_s": round(time.monotonic() - started, 2)}
        used = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - idle_kib)
        if device == "GPU":
            used = tf.config.experimental.get_memory_info("GPU:0")["peak"]
        result["measured_gb"] = round(used / 1e9, 2)
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", default="paper")
    parser.add_argument("--network", choices=NETWORKS)
    parser.add_argument("--run", action="store_true")
    parser.add_argument("--share", type=float, default=1.0, help="of a batch's windows or tiles")
    parser.add_argument("--precision", choices=["float32", "mixed_bfloat16", "mixed_float16"])
    parser.add_argument("--lean-only", action="store_true", help="plain steps may not fit a card")
    given = parser.parse_args()
    # A process for each, since a peak cannot be reset.
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for name in [given.network] if given.network else NETWORKS:
            for is_lean in [True] if given.lean_only else [False, True]:
                print(json.dumps(pool.submit(measure, name, is_lean, given).result()), flush=True)
