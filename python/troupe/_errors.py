class InputError(ValueError):
    """A mistake in the settings, the model or the data. Nothing has been trained or changed."""


class RunError(RuntimeError):
    """A run failed. Its steps up to the last checkpoint are kept, and `resume=True` goes on from there."""


InputError.__module__ = RunError.__module__ = "troupe"
