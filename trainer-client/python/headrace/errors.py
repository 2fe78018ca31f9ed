"""What Headrace raises, sorted by what the caller should do next."""


class HeadraceError(RuntimeError):
    """The base of the others. By itself: the work cannot go on until the cause is mended."""


class InvalidError(HeadraceError, ValueError):
    """Fix the job, the config, the cursor, the credentials or the arguments."""


class ExpiredError(InvalidError):
    """Retention has removed rows that the cursor, the job or the mark asks for."""


class WaitTimeout(HeadraceError, TimeoutError):
    """A service stayed out of reach for the whole timeout. The same call may be made again."""


class OldWorkerError(HeadraceError):
    """Every worker is of a release that cannot do what was asked. Upgrade one."""


class DataWarning(UserWarning):
    """Values were replaced, rows were left unread, or a job or its rows look mistaken."""
