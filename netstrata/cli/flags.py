"""Translation of the Python keywords in a message to command-line flags."""

import re

import click

_KEYWORD_PATTERN = re.compile(r"`(\w+)(?:=([^`]+))?`")


def convert_keywords_to_flags(message: str) -> str:
    """Replace `name` and `name=value` in `message` with the current command's flags."""
    context = click.get_current_context(silent=True)
    parameters = context.command.params if context else []
    flags = {
        parameter.name: max(parameter.opts, key=len)
        for parameter in parameters
        if isinstance(parameter, click.Option)
    }

    def format_flag(match: re.Match[str]) -> str:
        keyword, value = match.groups()
        if keyword not in flags:
            return match[0]
        if value in (None, "True"):
            return flags[keyword]
        if not re.search(r"\s", value):
            value = value.strip("'\"")
        return f"{flags[keyword]} {value}"

    return _KEYWORD_PATTERN.sub(format_flag, message)
