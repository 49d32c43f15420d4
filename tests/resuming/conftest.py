import pytest

from evopolicy.runs.checkpoint import Journal


class Killed(BaseException):
    """No handler of the product's catches it, as none would see `kill -9`."""


@pytest.fixture
def cut_off(monkeypatch):
    """Calls a workflow, with a checkpoint at every chance, and ends it just after one of them."""

    def run(writes, workflow, *arguments, ending=Killed, **options):
        left, write = iter(range(writes, -1, -1)), Journal.write

        def counted(self):
            write(self)
            self.due = 0
            if next(left, None) == 0:
                raise ending

        with monkeypatch.context() as patch:
            patch.setattr(Journal, "write", counted)
            if ending is not Killed:
                return workflow(*arguments, **options)
            with pytest.raises(Killed):
                workflow(*arguments, **options)
        return None

    return run
