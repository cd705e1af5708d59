"""A model knows only the classes that were annotated, so it numbers them in its own way."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def renumbered(
    labels: NDArray[Any], names: Sequence[str], new_names: Sequence[str]
) -> NDArray[np.intp]:
    """Turns positions in `names` into positions in `new_names`, or -1 where it lacks the class."""
    return np.asarray(pd.Index(new_names).get_indexer(names)[labels])
