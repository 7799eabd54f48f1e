"""The errors that are the user's to fix. Each message names the cause and what to do about it."""


class BartPrepError(Exception):
    """Anything that bart-prep refuses to do."""

    exit_status = 1


class DataError(BartPrepError):
    """An input is missing, damaged or unfit for the job."""


class UsageError(BartPrepError):
    """The settings are invalid, or contradict each other."""

    exit_status = 2
