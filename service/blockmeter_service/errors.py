"""Refusals that only the service makes. api/problems.py gives each its HTTP status."""

from blockmeter_schemas.errors import BlockmeterError


class NotFoundError(BlockmeterError):
    """No such job, row or export."""


class ConflictError(BlockmeterError):
    """The job is not in a state that allows this."""


class DamagedError(BlockmeterError):
    """A job's file is not what was written."""


class QueueFullError(BlockmeterError):
    """Too many jobs are waiting."""


class DiskFullError(BlockmeterError):
    def __init__(self) -> None:
        super().__init__("The service's disk is full: delete jobs or free some space.")
