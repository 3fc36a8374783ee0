"""This package is pure arithmetic, shared by the plan and the trainer."""


class RecipeError(ValueError):
    """This error means that some settings cannot work together. The message says what would."""
