"""The `ignore_fields` argument, which the DICOM and the ISMRMRD readers share."""

from collections.abc import Iterable


def list_ignored_fields(ignore_fields: str | Iterable[str]) -> list[str]:
    """Normalise the `ignore_fields` argument.

    Args:
        ignore_fields: The name of one header field, or several.

    Returns:
        The names as a list.
    """
    return [ignore_fields] if isinstance(ignore_fields, str) else list(ignore_fields)
