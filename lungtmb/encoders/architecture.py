"""A vision transformer's architecture and preprocessing, and the tensors that must fill it.

A transformer cuts a tile into squares, and makes one token of each. Tensors go by timm's names
here, whichever library saved them.
"""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from lungtmb.errors import InputError, some_of
from lungtmb.learning.weights import Tensors
from lungtmb.settings import Settings

Pooling = Literal["class token", "mean", "class token and mean"]  # the mean is of the squares'
Interpolation = Literal["bilinear", "bicubic"]
SMALLEST_TILE_PX, LARGEST_TILE_PX = 8, 2048
Side = Annotated[int, Field(ge=SMALLEST_TILE_PX, le=LARGEST_TILE_PX)]
Shapes = dict[str, tuple[int, ...]]

# What only classifiers and pretraining use. No other tensor may go unread.
UNUSED = re.compile(r"(head|classifier|pooler\.dense)\.(weight|bias)|(embeddings\.)?mask_token")
TRANSFORMERS_PREFIX = re.compile(r"^(vit|dinov2)\.")  # of a model saved with its classifier
TIMM_FOR_TRANSFORMERS = {
    r"^embeddings\.cls_token": "cls_token",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^encoder\.layer": "blocks",
    r"^layernorm": "norm",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"attention\.attention": "attn",
    r"attention\.output\.dense": "attn.proj",
    r"intermediate\.dense|mlp\.weights_in": "mlp.fc1",
    r"output\.dense|mlp\.weights_out": "mlp.fc2",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}


class Preprocessing(Settings):
    """What is done to a tile first: it is resized as Pillow does it, cropped and standardised."""

    resize_px: Side = 224
    interpolation: Interpolation = "bilinear"
    margin_px: NonNegativeInt = 0  # cut off above and to the left
    crop_px: Side = 224
    mean: list[float] = Field(min_length=3, max_length=3)  # of red, green and blue, from 0 to 1
    sd: list[PositiveFloat] = Field(min_length=3, max_length=3)

    @model_validator(mode="after")
    def _crop_is_inside(self) -> Self:
        if self.margin_px + self.crop_px > self.resize_px:
            raise ValueError("the crop is larger than the resized tile")
        return self


class Architecture(Settings):
    """Everything that decides what a vision transformer computes from its weights."""

    library: Literal["timm", "transformers"]  # whose names and whose resampling of positions
    square_px: PositiveInt  # the "patch size"
    width: PositiveInt
    depth: int = Field(ge=1, le=256)
    heads: PositiveInt
    mlp_width: PositiveInt
    activation: Literal["gelu", "quick_gelu", "swiglu"]
    norm_epsilon: PositiveFloat
    layer_scale: bool
    qkv_bias: bool
    pre_norm: bool  # CLIP's norm before the first block
    norm_after_pooling: bool
    class_token: bool
    registers: NonNegativeInt
    positions: PositiveInt  # as stored: a square grid, after those of any other tokens

    @property
    def extra_tokens(self) -> int:
        """How many tokens stand before those of the squares: the class token and registers."""
        return self.class_token + self.registers

    @property
    def position_grids(self) -> list[int]:
        """Each side that the grid of positions can have: the extra tokens have one, or none do."""
        counts = {self.positions, max(1, self.positions - self.extra_tokens)}
        return [math.isqrt(count) for count in counts if math.isqrt(count) ** 2 == count]

    @property
    def qkv_layers(self) -> list[str]:
        """The layers of a block that give the queries, keys and values, in that order."""
        parts = ["qkv"] if self.library == "timm" else ["query", "key", "value"]
        return [f"attn.{part}" for part in parts]

    def shapes(self) -> Shapes:
        """The shape of each tensor that the transformer needs."""
        width, side = self.width, self.square_px
        shapes: Shapes = {"pos_embed": (1, self.positions, width)}

        def layer(name: str, *shape: int, bias: bool = True) -> None:
            shapes[f"{name}.weight"] = shape
            if bias:
                shapes[f"{name}.bias"] = shape[:1]

        layer("patch_embed.proj", width, 3, side, side, bias=not self.pre_norm)
        for name, count in [("cls_token", int(self.class_token)), ("reg_token", self.registers)]:
            if count:
                shapes[name] = (1, count, width)
        if self.pre_norm:
            layer("norm_pre", width)
        for block in (f"blocks.{index}" for index in range(self.depth)):
            for name in self.qkv_layers:
                outputs = 3 * width // len(self.qkv_layers)
                layer(f"{block}.{name}", outputs, width, bias=self.qkv_bias)
            layer(f"{block}.attn.proj", width, width)
            layer(f"{block}.mlp.fc1", self.mlp_width * (1 + (self.activation == "swiglu")), width)
            layer(f"{block}.mlp.fc2", width, self.mlp_width)
            for half in (1, 2):
                layer(f"{block}.norm{half}", width)
                if self.layer_scale:
                    shapes[f"{block}.ls{half}.gamma"] = (width,)
        layer("fc_norm" if self.norm_after_pooling else "norm", width)
        return shapes


class TransformerWeights:
    """A vision transformer's safetensors file, with its tensors under timm's names."""

    def __init__(self, path: Path, library: str) -> None:
        self._tensors = Tensors(path)
        self._stored_names: dict[str, str] = {}
        for stored in sorted(self._tensors.shapes):
            if not UNUSED.fullmatch(name := TRANSFORMERS_PREFIX.sub("", stored)):
                if library == "transformers":
                    for theirs, ours in TIMM_FOR_TRANSFORMERS.items():
                        name = re.sub(theirs, ours, name)
                # A second tensor for one place keeps a name of its own, and is left over.
                self._stored_names[f"{stored} " if name in self._stored_names else name] = stored
        self.shapes = {name: self._tensors.shapes[s] for name, s in self._stored_names.items()}

    def take(self, name: str) -> NDArray[np.float32]:
        """A tensor's values, which can be taken once."""
        return self._tensors.take(self._stored_names[name])

    def architecture(self, stated: Mapping[str, Any], name: str) -> Architecture:
        """The architecture with the `stated` facts, and whatever else the tensors show.

        Raises `InputError` unless the tensors fill it exactly. `name` is the encoder's.
        """

        def length(tensor: str, absent: int) -> int:
            shape = self.shapes.get(tensor, ())
            return max(absent, shape[1]) if len(shape) > 1 else absent

        shown = {
            "mlp_width": length("blocks.0.mlp.fc2.weight", absent=1),
            "positions": length("pos_embed", absent=1),
            "registers": length("reg_token", absent=0),
            "layer_scale": "blocks.0.ls1.gamma" in self.shapes,
            "qkv_bias": "blocks.0.attn.qkv.bias" in self.shapes,
            "norm_after_pooling": "fc_norm.weight" in self.shapes,
        }
        architecture = Architecture.model_validate(shown | dict(stated))
        self.require_fit(architecture, name)
        return architecture

    def require_fit(self, architecture: Architecture, name: str) -> None:
        """Raises `InputError` unless each layer has its tensors, and each tensor a layer."""
        needed, found = architecture.shapes(), self.shapes
        faults = []
        if missing := needed.keys() - found:
            faults.append(f"It lacks {some_of(sorted(missing))}.")
        if spare := [self._stored_names[each] for each in found.keys() - needed]:
            faults.append(f"No layer takes {some_of(sorted(spare))}.")
        if wrong := [
            f"{self._stored_names[each]} is {found[each]}, not {shape}"
            for each, shape in needed.items()
            if found.get(each, shape) != shape
        ]:
            faults.append(f"Shapes differ: {some_of(sorted(wrong))}.")
        rows = found.get("blocks.0.mlp.fc1.weight", ())[:1]
        if rows == (2 * architecture.mlp_width,) and architecture.activation != "swiglu":
            faults.append(
                'Its MLP is gated. If that is SwiGLU, add "act_layer": "silu" to the model_args '
                "of its config.json."
            )
        if len(architecture.position_grids) != 1:
            faults.append(f"Its {architecture.positions} positions make no one square grid.")
        if architecture.width % architecture.heads:
            faults.append(f"{architecture.heads} heads do not divide {architecture.width} numbers.")
        if faults:
            raise InputError(
                f"{self._tensors.path} does not fit the vision transformer of {name}.", *faults
            )
        self._tensors.require_floats(self._stored_names.values())

    def require_all_taken(self) -> None:
        """Raises `RuntimeError` if a network that was built from this file left a tensor out."""
        if left := self._tensors.untaken.intersection(self._stored_names.values()):
            raise RuntimeError(f"The network did not take {some_of(sorted(left))}.")
