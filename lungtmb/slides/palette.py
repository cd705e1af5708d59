"""The colours of the classes, the same in every map and figure."""

from collections.abc import Iterable

NOT_TISSUE, NOT_TISSUE_COLOR = 255, "#FFFFFF"  # its index in a map
# Paul Tol's "muted" scheme, which stays distinct under colour blindness.
PALETTE = [
    "#CC6677",
    "#88CCEE",
    "#882255",
    "#117733",
    "#AA4499",
    "#999933",
    "#332288",
    "#44AA99",
    "#DDCC77",
]


def class_color(index: int) -> str:
    """`index` is the position in `classes.names`. Each further round of the palette is darker."""
    rounds, position = divmod(index, len(PALETTE))
    channels = bytes.fromhex(PALETTE[position].removeprefix("#"))
    return "#" + bytes(round(channel * 0.6**rounds) for channel in channels).hex().upper()


def palette_bytes(colors: Iterable[str]) -> bytes:
    """RGB for each of a map's 256 indices, from the "#RRGGBB" of its classes."""
    padded = [*colors, *[NOT_TISSUE_COLOR] * 256][:256]
    return bytes.fromhex("".join(padded).replace("#", ""))
