"""The exception tree."""


class BlockmeterError(Exception):
    """A failure whose message is one clear sentence for the user."""


class InputError(BlockmeterError):
    """A file or an option that cannot be used as given."""


class LimitError(InputError):
    """Input past a stated limit."""


class MachineError(BlockmeterError):
    """This machine cannot do what was asked."""
