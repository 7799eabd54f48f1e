"""The errors that are the user's to fix. Each message names the cause and what to do about it."""


class BartPrepError(Exception):
    """Anything that bart-prep refuses to do."""

    exit_status = 1

    def __init__(self, message: object, *, flag: str | None = None) -> None:
        super().__init__(message)
        self.flag = flag  # the flag that the message advises, if a caller has to know


class DataError(BartPrepError):
    """An input is missing, damaged or unfit for the job."""


class UsageError(BartPrepError):
    """The settings are invalid, or contradict each other."""

    exit_status = 2
