"""Pure arithmetic, shared by the plan and the trainer."""


class RecipeError(ValueError):
    """Settings that cannot work together. The message says what would."""
