"""The exceptions, one for each kind of error of the C++ library."""

from __future__ import annotations


class Error(RuntimeError):
    """Every failure that Doppio reports."""


class InvalidInput(Error, ValueError):
    """The request does not suit the model: an input is missing, or has a wrong type or value."""

    _client_message: str | None = None

    @property
    def client_message(self) -> str:
        """The cause alone, without the server's paths."""
        return self._client_message or str(self)


class InvalidModel(Error):
    """A net or its weights are malformed, incomplete or do not fit each other."""


class Unsupported(Error):
    """The model may be valid, but needs an operator, argument or format that Doppio lacks."""


class OutOfResources(Error):
    """Memory ran out, or a limit on it was reached. A retry may succeed."""


class IoError(Error, OSError):
    """A file could not be opened, read or written."""


class Cancelled(Error):
    """A run ended early because its timeout passed."""
