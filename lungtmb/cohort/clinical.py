"""The four clinical values that the models use."""

CLINICAL = ["age", "sex", "stage", "smoking"]
# The first level of each is the reference.
LEVELS = {
    "sex": ["female", "male"],
    "smoking": ["never", "current", "former_over_15y", "former_within_15y", "former"],
}
