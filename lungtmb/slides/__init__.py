"""Slides at physical scale, their tissue and their annotations."""

import lazy_loader

# Resolved on first use, so that a stage imports only the modules that it names.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "reading.reader": ["Slide"],
        "tissue.detection": ["tissue_mask"],
        "annotations.files": ["read_annotations"],
    },
)
