"""External validation: a saved model measured on a labelled cohort, with nothing refitted.

`validation` takes a cohort through these, and each imports only from those above it:

labels     the outcome of each case, in the cohort's own unit and threshold
scores     each model's probability for each case, or why the case is left out
shift      how the cohort differs from the training cases
patterns   LungCNN-Histo against the cohort's annotations
results    all of these, in the form that a study's report reads
report     the study's report, as far as it applies, and the parts that only this one has

The statistics are those of `lungtmb/evaluation`, to which the cohort is a study's test set.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, submod_attrs={"validation": ["evaluate_table"]}
)
