"""A log that a test's plug-in may write to, without changing the keys of its runs."""


class Log:
    def __init__(self):
        self.entries = []

    def __reduce__(self):
        return Log, ()
