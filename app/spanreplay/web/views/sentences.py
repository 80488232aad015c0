"""The engine's messages as the console shows them: with its fields in the place of command-line options.

A message may be stored with a rerun that the command line made, so the options are replaced when it is shown.
"""

from __future__ import annotations

import re

# These are listed, since a provider's own words may name its server's options.
_WITHOUT_A_FIELD = (
    "allow-tool",
    "live-tools",
    "tools?",
    "prefix",
    "max-cost",
    "max-calls",
    "price",
    "check",
    "judge-model",
)
_FIELDS = (  # the first that matches applies
    (r"--read-only (\S+) --on-miss similar", r"“Similar”, with \1 among the “Read-only tools”,"),
    (r"--mode live --on-miss simulate", "“Simulate”, in the mode live,"),
    (r"--on-miss simulate,error", "“Simulate”, with “Tell the model that the tool failed”,"),
    (r"--on-miss similar", "“Similar”"),
    (r"--on-miss borrow", "“Borrow”"),
    (r"--on-miss simulate", "“Simulate”"),
    (r"--on-miss error", "the field “If none answers”"),
    (r"--stub(?: TOOL=TEXT)?", "a stub"),
    (r"--set (\w+)=N", r"the field “\1”"),
    (r"--set (\w+)=(\w+)", r"\2 in the field “\1”"),
    (r"--mode (\w+)", r"the mode \1"),
    (r"--model", "the field “Model”"),
    (r"--provider", "the field “Provider”"),
    (r"--prompt", "the field “System prompt”"),
    (r"--no-pin", "“Ask for the alias”"),
    (r"--max-steps", "the field “Most live calls”"),
    (r"--read-only", "the field “Read-only tools”"),
    (r"--ignore (?!request:)(\S+)(?= --ignore)", r"\1,"),
    (r"--ignore (?!request:)(\S+)", r"\1 to “Fields that may differ”"),
    (r"--timeout or (\w+)", r"the service's variable `\1`"),
    (r"--tools MODULE --on-miss live|--allow-tool \w+(?= lets)|--ignore request:\w+", r"the command line's `\g<0>`"),
    (
        rf"--(?:{'|'.join(_WITHOUT_A_FIELD)})(?: [A-Z=,]+)?",
        r"the command line's `\g<0>`",
    ),
)
_PATTERNS = [(re.compile(rf"(?:{pattern})(?![\w-])"), words) for pattern, words in _FIELDS]
_OPTION = re.compile(r'`[^`]*`|"[^"]*"|(?<!\S)(--[a-z])')  # a whole command, or text from a trace, stays as it is


def with_field_names(message: str) -> str:
    """Replace each option by its field, or say that it is the command line's. Backticks mark code in the result."""
    said, position = "", 0
    for option in _OPTION.finditer(message):
        if not option[1] or option.start() < position:
            continue
        for pattern, words in _PATTERNS:
            if found := pattern.match(message, option.start()):
                said += message[position : found.start()]
                field = found.expand(words)
                said += field[:1].upper() + field[1:] if not said or said.endswith((". ", "\n")) else field
                position = found.end()
                break
    return said + message[position:]
