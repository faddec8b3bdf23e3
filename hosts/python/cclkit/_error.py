"""The package's one exception."""


class Error(RuntimeError):
    """What went wrong, where, and what to do about it.

    `kind` is one of "vendor", "invalid argument", "unsupported", "unavailable", "out of memory",
    "system", "cancelled", "timeout", "remote" and "internal". `vendor_code` is the result code of
    the vendor's library, if it gave one.
    """

    __module__ = "cclkit"

    def __init__(self, text: str, kind: str = "internal", vendor_code: int | None = None) -> None:
        super().__init__(text)
        self.kind = kind
        self.vendor_code = vendor_code


def invalid(text: str, advice: str = "") -> Error:
    return Error(_with_help(text, advice), "invalid argument")


def unsupported(text: str, advice: str = "") -> Error:
    return Error(_with_help(text, advice), "unsupported")


def _with_help(text: str, advice: str) -> str:
    return f"{text}\n  help: {advice}" if advice else text
