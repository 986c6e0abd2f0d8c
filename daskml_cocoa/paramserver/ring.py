"""Consistent hashing: which servers hold which range of keys."""

from bisect import bisect
from collections.abc import Iterable
from hashlib import blake2b

# More points make the servers' shares more even.
POINTS_PER_SERVER = 64


def _position(label: str) -> bytes:
    # Python's own hash of a string differs from one process to the next.
    return blake2b(label.encode(), digest_size=8).digest()


class Ring:
    """Servers and ranges hashed to one circle. A range goes to the servers that follow it."""

    def __init__(self, servers: Iterable[int]) -> None:
        self._points = sorted(
            (_position(f"server {server} point {point}"), server)
            for server in servers
            for point in range(POINTS_PER_SERVER)
        )

    def holders(self, key_range: int, copies: int) -> tuple[int, ...]:
        """Up to `copies` distinct servers: the range's primary, then its replicas."""
        start = bisect(self._points, (_position(f"range {key_range}"),))
        found: list[int] = []
        for _, server in self._points[start:] + self._points[:start]:
            if server not in found:
                found.append(server)
                if len(found) == copies:
                    break
        return tuple(found)
