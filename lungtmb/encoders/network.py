"""One vision transformer in plain Keras, which runs every encoder.

Each layer is made from its tensors, so none can be left with random weights, and only one tensor
of the file is in memory at a time.

Under a mixed dtype policy, the products of matrices are in 16 bits, and their kernels are stored
so. The tokens between blocks, the norms and the softmax stay in float32: in a large DINOv2, a few
tokens grow hundreds of times larger than the rest.
"""

from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, ops

from lungtmb.encoders import resampling
from lungtmb.encoders.architecture import Architecture, TransformerWeights
from lungtmb.encoders.catalog import TileEncoder

WHITE = 255
QUICK_GELU_SLOPE = 1.702
# Pillow sums 30 bits, and float32 has 24. Split here, both parts of its coefficients sum exactly.
# Otherwise up to 2% of pixels round the other way, which moves a vector by over 0.001.
COARSE_STEP = 2.0**-10
# In float16, an MLP's hidden values are divided by this and its outputs multiplied again, so that
# they overflow at 4 million rather than at 65,504. A power of two changes no digit.
FLOAT16_HEADROOM = 64


def load_encoder(encoder: TileEncoder, weights: Path) -> keras.Model:
    """The network from RGB tiles, `tile_px` wide and from 0 to 255, to their float32 vectors.

    Its precision is that of Keras's dtype policy when this is called. Raises `InputError` unless
    the file's tensors fill the network exactly.
    """
    architecture = encoder.architecture
    tensors = TransformerWeights(weights, architecture.library)
    tensors.require_fit(architecture, encoder.name)
    # Nothing reads the last block's other tokens, which saves most of its work.
    class_only = architecture.depth - 1 if encoder.pooling == "class token" else None
    network = keras.Sequential(
        [
            keras.Input((encoder.tile_px, encoder.tile_px, 3)),
            Pixels(encoder),
            Tokens(tensors, architecture, encoder.preprocessing.crop_px // architecture.square_px),
            *(Block(tensors, architecture, i, i == class_only) for i in range(architecture.depth)),
            Vector(tensors, encoder),
        ]
    )
    tensors.require_all_taken()
    return network


class _Frozen(keras.Layer):  # type: ignore[misc]
    """A layer that is built from the start, and does its own casts."""

    def __init__(self) -> None:
        super().__init__(trainable=False, autocast=False)

    def build(self, input_shape: Any) -> None:
        pass

    def fixed(self, values: Any, dtype: str = "float32") -> keras.Variable:
        return keras.Variable(values, dtype=dtype, trainable=False, autocast=False)


class Linear(_Frozen):
    """A dense layer over rows, from PyTorch's `weight` and `bias`, in the policy's precision."""

    def __init__(self, weight: Any, bias: Any) -> None:
        super().__init__()
        self.kernel = self.fixed(ops.transpose(weight), self.compute_dtype)  # NumPy is slower
        self.bias = self.fixed(bias, self.compute_dtype)

    def call(self, rows: KerasTensor) -> KerasTensor:
        return ops.add(ops.matmul(ops.cast(rows, self.compute_dtype), self.kernel), self.bias)


class Norm(_Frozen):
    """Layer normalisation, in float32."""

    def __init__(self, tensors: TransformerWeights, name: str, epsilon: float) -> None:
        super().__init__()
        self.gamma = self.fixed(tensors.take(f"{name}.weight"))
        self.beta = self.fixed(tensors.take(f"{name}.bias"))
        self.epsilon = epsilon

    def call(self, x: KerasTensor) -> KerasTensor:
        return ops.layer_normalization(x, self.gamma, self.beta, epsilon=self.epsilon)


class Pixels(_Frozen):
    """Tiles, resized, cropped and standardised as the encoder's makers do it."""

    def __init__(self, encoder: TileEncoder) -> None:
        super().__init__()
        steps = encoder.preprocessing
        self.kept = slice(steps.margin_px, steps.margin_px + steps.crop_px)
        self.mean, self.sd = (self.fixed(WHITE * np.array(x)) for x in (steps.mean, steps.sd))
        self.resizing = []
        if encoder.tile_px != steps.resize_px:
            matrix = resampling.as_pillow(encoder.tile_px, steps.resize_px, steps.interpolation)
            coarse = np.round(matrix / COARSE_STEP) * COARSE_STEP
            self.resizing = [self.fixed(part[self.kept].T) for part in (coarse, matrix - coarse)]

    def call(self, tiles: KerasTensor) -> KerasTensor:
        x = ops.cast(tiles, "float32")
        if self.resizing:
            x = self._resized(ops.transpose(x, (0, 3, 1, 2)))
            x = ops.transpose(self._resized(ops.swapaxes(x, 2, 3)), (0, 3, 2, 1))
        else:
            x = x[:, self.kept, self.kept]
        return (x - self.mean) / self.sd

    def _resized(self, x: KerasTensor) -> KerasTensor:
        """`x` resampled along its last axis, and rounded to 8 bits as Pillow does."""
        coarse, fine = (ops.matmul(x, part) for part in self.resizing)
        summed = coarse + ops.floor(fine / COARSE_STEP) * COARSE_STEP
        return ops.clip(ops.floor(summed + 0.5), 0, WHITE)


class Tokens(_Frozen):
    """Any class token and registers, and then a token for each square, with their positions."""

    def __init__(self, tensors: TransformerWeights, architecture: Architecture, grid: int) -> None:
        super().__init__()
        width, self.side_px, self.grid = architecture.width, architecture.square_px, grid
        weight = tensors.take("patch_embed.proj.weight").transpose(0, 2, 3, 1).reshape(width, -1)
        bias = np.zeros(width) if architecture.pre_norm else tensors.take("patch_embed.proj.bias")
        self.projection = Linear(weight, bias)

        added = _positions(tensors.take("pos_embed")[0], architecture, grid)
        if architecture.class_token:
            added[0] += tensors.take("cls_token")[0, 0]
        if architecture.registers:
            registers = slice(int(architecture.class_token), architecture.extra_tokens)
            added[registers] += tensors.take("reg_token")[0]
        self.added, self.extra_tokens = self.fixed(added), architecture.extra_tokens
        self.norm = None
        if architecture.pre_norm:
            self.norm = Norm(tensors, "norm_pre", architecture.norm_epsilon)

    def call(self, pixels: KerasTensor) -> KerasTensor:
        grid, side_px = self.grid, self.side_px
        squares = ops.swapaxes(ops.reshape(pixels, (-1, side_px, grid, side_px * 3)), 1, 2)
        x = ops.cast(self.projection(ops.reshape(squares, (-1, side_px**2 * 3))), "float32")
        x = ops.reshape(x, (-1, grid**2, x.shape[-1]))
        x = ops.pad(x, [(0, 0), (self.extra_tokens, 0), (0, 0)]) + self.added
        return x if self.norm is None else self.norm(x)


class Block(_Frozen):
    """Self-attention and then an MLP, each added to the tokens.

    With `class_only`, it gives the class token alone.
    """

    def __init__(
        self, tensors: TransformerWeights, architecture: Architecture, index: int, class_only: bool
    ) -> None:
        super().__init__()
        self.heads, self.activation = architecture.heads, architecture.activation
        self.class_only, width = class_only, architecture.width
        self.headroom = FLOAT16_HEADROOM if self.compute_dtype == "float16" else 1

        def take(name: str) -> Any:
            return tensors.take(f"blocks.{index}.{name}")

        def thirds(part: str) -> Any:
            joined = np.concatenate([take(f"{name}.{part}") for name in architecture.qkv_layers])
            joined[:width] /= np.sqrt(width / self.heads)  # once, rather than for every score
            return np.split(joined, 3)

        self.norms = [
            Norm(tensors, f"blocks.{index}.norm{half}", architecture.norm_epsilon)
            for half in (1, 2)
        ]
        biases = thirds("bias") if architecture.qkv_bias else np.zeros((3, width))
        self.query, self.key, self.value = map(Linear, thirds("weight"), biases)
        self.projection = Linear(take("attn.proj.weight"), take("attn.proj.bias"))
        parts = 2 if self.activation == "swiglu" else 1  # packed: the gate, then what it gates
        hidden = (np.split(take(f"mlp.fc1.{part}"), parts) for part in ("weight", "bias"))
        self.hidden = list(map(Linear, *hidden))
        self.back = Linear(take("mlp.fc2.weight"), take("mlp.fc2.bias") / self.headroom)
        self.scales = None
        if architecture.layer_scale:  # too small to fold into a float16 kernel
            self.scales = [self.fixed(take(f"ls{half}.gamma")) for half in (1, 2)]

    def call(self, tokens: KerasTensor) -> KerasTensor:
        _, count, width = tokens.shape
        rows = ops.reshape(tokens, (-1, width))  # on which a CPU fuses a product with its bias
        normed = asking = self.norms[0](rows)
        kept = count
        if self.class_only:
            rows, asking, kept = tokens[:, 0], ops.reshape(normed, (-1, count, width))[:, 0], 1

        def by_head(x: KerasTensor, length: int) -> KerasTensor:
            return ops.swapaxes(ops.reshape(x, (-1, length, self.heads, width // self.heads)), 1, 2)

        keys = ops.swapaxes(by_head(self.key(normed), count), 2, 3)
        scores = ops.matmul(by_head(self.query(asking), kept), keys)
        shares = ops.cast(ops.softmax(ops.cast(scores, "float32")), self.compute_dtype)
        attended = ops.swapaxes(ops.matmul(shares, by_head(self.value(normed), count)), 1, 2)
        rows += self._scaled(self.projection(ops.reshape(attended, (-1, width))), 0)
        rows += self._scaled(self._mlp(self.norms[1](rows)), 1)
        return ops.reshape(rows, (-1, kept, width))

    def _mlp(self, rows: KerasTensor) -> KerasTensor:
        x = self.hidden[0](rows)
        if self.activation == "gelu":
            x = ops.gelu(x, approximate=False)
        elif self.activation == "swiglu":
            x = ops.silu(x)
        else:
            x *= ops.sigmoid(QUICK_GELU_SLOPE * x)
        if self.headroom != 1:
            x /= self.headroom
        if self.activation == "swiglu":
            x *= self.hidden[1](rows)
        x = ops.cast(self.back(x), "float32")
        return x if self.headroom == 1 else x * self.headroom

    def _scaled(self, change: KerasTensor, half: int) -> KerasTensor:
        change = ops.cast(change, "float32")
        return change if self.scales is None else change * self.scales[half]


class Vector(_Frozen):
    """The tile's vector, from its tokens."""

    def __init__(self, tensors: TransformerWeights, encoder: TileEncoder) -> None:
        super().__init__()
        architecture = encoder.architecture
        self.pooling, self.extra_tokens = encoder.pooling, architecture.extra_tokens
        self.norm_is_last = architecture.norm_after_pooling
        name = "fc_norm" if self.norm_is_last else "norm"
        self.norm = Norm(tensors, name, architecture.norm_epsilon)

    def call(self, tokens: KerasTensor) -> KerasTensor:
        tokens = tokens if self.norm_is_last else self.norm(tokens)
        parts = [] if self.pooling == "mean" else [tokens[:, 0]]
        if self.pooling != "class token":
            parts.append(ops.mean(tokens[:, self.extra_tokens :], axis=1))
        vector = ops.concatenate(parts, axis=1)
        return self.norm(vector) if self.norm_is_last else vector


def _positions(stored: Any, architecture: Architecture, grid: int) -> Any:
    """A row for each token, from the `stored` positions, resampled to a `grid` of that side."""
    [old] = architecture.position_grids
    if architecture.library == "timm":
        matrix = resampling.antialiased(old, grid, "bicubic")
    else:
        matrix = resampling.plain_bicubic(old, grid)
    of_squares = stored[-(old**2) :].reshape(old, old, -1)
    of_squares = np.einsum("ia,jb,abw->ijw", matrix, matrix, of_squares, optimize=True)
    rows = np.concatenate([stored[: -(old**2)], of_squares.reshape(grid**2, -1)])
    return np.pad(rows, [(architecture.extra_tokens + grid**2 - len(rows), 0), (0, 0)])
