"""A tiny encoder with random weights, for tests that need no network."""

import json

import numpy as np
from safetensors.numpy import save_file

from lungtmb.encoders.catalog import EncoderChoice
from lungtmb.pipeline.files import file_sha256


def write_tiny_encoder(folder, seed=0, width=16, tile_px=32, **choices):
    """Writes model.safetensors and config.json as timm does, and returns the pinned choice.

    Its tiles are `tile_px` wide, a multiple of 8, and 0.5 µm a pixel unless `choices` differ.
    """
    shapes = {
        "cls_token": (1, 1, width),
        "pos_embed": (1, 1 + (tile_px // 8) ** 2, width),
        "patch_embed.proj.weight": (width, 3, 8, 8),
        "norm.weight": (width,),
    }
    for block in ("blocks.0", "blocks.1"):
        shapes |= {
            f"{block}.norm1.weight": (width,),
            f"{block}.attn.qkv.weight": (3 * width, width),
            f"{block}.attn.proj.weight": (width, width),
            f"{block}.norm2.weight": (width,),
            f"{block}.mlp.fc1.weight": (4 * width, width),
            f"{block}.mlp.fc2.weight": (width, 4 * width),
        }
    random, tensors = np.random.default_rng(seed), {}
    for name, shape in shapes.items():
        values = random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        tensors[name] = np.float32(1 + values / 10 if len(shape) == 1 else values)
        if name.endswith(".weight"):
            tensors[name.replace(".weight", ".bias")] = np.float32(random.normal(0, 0.1, shape[0]))
    config = {
        "architecture": "vit_tiny_patch16_224",
        "model_args": {
            "img_size": tile_px,
            "patch_size": 8,
            "embed_dim": width,
            "depth": 2,
            "num_heads": 2,
        },
        "pretrained_cfg": {
            "input_size": [3, tile_px, tile_px],
            "interpolation": "bicubic",
            "crop_pct": 1.0,
            "mean": [0.7, 0.55, 0.7],
            "std": [0.2, 0.25, 0.2],
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(tensors, file := folder / "model.safetensors")
    return EncoderChoice(file=str(file), sha256=file_sha256(file), **choices)
