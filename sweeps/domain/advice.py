"""Commands that we advise. Whoever words one does not know from where the user will type it."""

import re

TRY = "`depthsweep try SPEC`"


def with_option(text: str, sweep_id: str, option: str) -> str:
    """Each command on that sweep ends in `option`, such as `--home DIR`."""
    command = rf"(`depthsweep [a-z-]+ {re.escape(sweep_id)}\b[^`]*)`"
    return re.sub(command, lambda found: f"{found[1]} {option}`", text) if option else text


def with_spec(text: str, arguments: str) -> str:
    """`arguments` name the spec as `run` was given it."""
    return text.replace(TRY, f"`depthsweep try {arguments}`") if arguments else text
