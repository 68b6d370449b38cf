"""The error that is no kernel's fault."""


class DefinitionError(ValueError):
    """A reference or its signature cannot be used, so nothing was checked."""

    __module__ = "opdiff"
