"""The one kind of failure that is worth another try."""


class LostContact(RuntimeError):
    """A process or a node of the run is gone, through no fault in the run's own code."""
