"""The errors that a user can fix. Anything else is a fault in mitigauge."""


class MitigaugeError(Exception):
    """Its text says what was found, what was expected and what to do."""

    exit_code = 1


class InputError(MitigaugeError):
    """Bad input or set-up."""

    exit_code = 2


class MeasurementError(MitigaugeError):
    """A wrong state or a failed measurement."""
