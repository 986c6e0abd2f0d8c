"""Small data that is treated as large data would be."""

from contextlib import contextmanager

from daskml_cocoa.linear.sizes import SIZES


def _swap(changes):
    old = {name: getattr(SIZES, name) for name in changes}
    vars(SIZES).update(changes)
    return old


@contextmanager
def resized(client=None, **changes):
    """Change fields of `SIZES` here, and on the workers of the client if there is one."""
    old = _swap(changes)
    try:
        if client:
            client.run(_swap, changes)
        yield
    finally:
        _swap(old)
        if client:
            client.run(_swap, old)
