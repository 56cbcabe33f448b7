"""Starts and supervises Redis, the API and workers. Cheap to import. Failures are BlockmeterError.

`cores` is as typed: "0,2-5", "none", or None for every free physical core.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8642


@dataclass(frozen=True)
class Endpoint:
    url: str
    token: str = field(repr=False)


@contextmanager
def private_stack(cores: str | None = None) -> Iterator[Endpoint]:
    """A service for one command. It yields at once; requests wait in the socket until the API is up."""
    raise NotImplementedError
    yield


def serve(
    *,
    host: str = DEFAULT_HOST,
    port: int = DEFAULT_PORT,
    data_dir: Path | None = None,
    cores: str | None = None,
    redis: str | None = None,
    token: str | None = None,
    on_ready: Callable[[Endpoint, str], None] = lambda endpoint, sign_in_link: None,
) -> None:
    """Runs until SIGINT or SIGTERM. Caps come from the environment (see settings.py)."""
    raise NotImplementedError


def run_workers(redis: str, cores: str | None = None) -> None:
    """Runs until SIGINT or SIGTERM."""
    raise NotImplementedError


def find_local_service(url: str | None = None, data_dir: Path | None = None) -> Endpoint | None:
    """This user's running service (the one at `url`, if given). None for any other, so no token goes astray."""
    raise NotImplementedError
