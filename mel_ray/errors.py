"""The errors that users can mend."""


class MelRayError(Exception):
    """Says what is wrong, where, and what to do. The CLI prints it without a traceback."""


class BadRecordError(MelRayError):
    """One record cannot be used; a job sets it aside and goes on."""


class TransportError(MelRayError):
    """A remote store kept failing. Nothing is wrong with the data, so the same command can be run again."""
