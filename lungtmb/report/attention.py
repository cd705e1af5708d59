"""Where the network on tile embeddings looked. Slides go by letters."""

from collections.abc import Iterator
from string import ascii_uppercase

from matplotlib.cm import ScalarMappable
from PIL import Image

from lungtmb.pipeline.stage import NotRun
from lungtmb.report.blocks import Block, Picture
from lungtmb.report.charts import panels
from lungtmb.report.results import Results
from lungtmb.report.slides import SLIDES_SHOWN


def attention_maps(results: Results) -> Iterator[Block]:
    folder = results.stage.output_of("train_attention") / "maps"
    slides = results.table("split", "embeddings")
    untrained_first = slides.sort_values("weak_fold", na_position="first", kind="stable")
    files = [folder / f"{slide_id}.png" for slide_id in untrained_first.slide_id]
    files = [file for file in files if file.exists()][:SLIDES_SHOWN]
    if not files:
        raise NotRun("the files do not say where their tiles lie")
    figure, plots = panels(len(files), SLIDES_SHOWN, 2.5)
    for letter, file, axes in zip(ascii_uppercase, files, plots, strict=False):
        with Image.open(file) as picture:
            axes.imshow(picture, interpolation="nearest")
        axes.set_title(f"Slide {letter}", size=8, weight="bold")
        axes.set_axis_off()
    figure.colorbar(ScalarMappable(cmap="viridis"), ax=list(plots), shrink=0.7)
    caption = (
        "The weight of each embedded tile in its case's score, by networks that never saw the "
        "case. 0.5 is an even share, and 0.9 is nine times that. A heavy tile may speak for "
        "either class. These are the first slides of the list, whatever their results."
    )
    yield Picture("attention_maps", "Attention maps", caption, figure, format="png")
