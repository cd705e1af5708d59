"""Predictions for new cases: `predictor` makes one, and `batch` a table of them.

A case passes through these, and each imports only from those above it:

description, saved, card    the saved model: its format, its folder and its card
case, table                 what the user gave, read and checked before any pixel is decoded
result                      what `prediction.json` holds
images                      decodes and maps each slide
notices, assessment         scores the case, or says why not
explanation, output_folder  the result in words, and the folder that takes the files
"""

import lazy_loader

# Resolved on first use, so that the `model` stage imports only the modules that it names.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, submod_attrs={"predictor": ["Predictor"], "batch": ["predict_table"]}
)
