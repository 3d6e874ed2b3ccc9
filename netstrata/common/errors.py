"""The exception that invalid input raises."""


class InputError(ValueError):
    """Invalid input. The message names the cause and the remedy.

    A message names an option by its Python keyword in backticks, as `max_work` or `load=0.8`.
    The command line shows these as flags.
    """
