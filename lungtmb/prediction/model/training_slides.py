"""What a model keeps of its training slides, to judge new ones by.

`slides` has the training cases' rows of the `tiles` stage's table.
"""

import pandas as pd

from lungtmb.slides.color import LAB_COLUMNS, ColorReference

MIN_COLOR_SLIDES = 3


def training_color(slides: pd.DataFrame) -> ColorReference | None:
    colors = slides[LAB_COLUMNS].dropna()
    return ColorReference.of(colors) if len(colors) >= MIN_COLOR_SLIDES else None
