"""Errors that a user can act on. They are shown as a message, without a traceback."""


class LungtmbError(Exception):
    """Something that the user can put right."""


class InputError(LungtmbError):
    """Faults in tables, slides, annotations or parameters, all listed at once."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class LeakError(LungtmbError):
    """A held-out case, or its site, would reach training."""


class DivergedError(LungtmbError):
    """Training produced a loss that is not a number."""
