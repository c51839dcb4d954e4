"""Empty files that keep writers from doing work that would be thrown away. Nothing depends on them."""

import contextlib
import time

from streamcm.store.head import LEASES, generation_of
from streamcm.store.view import View

_HOLD = 900  # seconds


def take(view: View) -> bool:
    """Whether to compact now. Of many who ask in a minute one is told to, and none during a hold."""
    generation, now = view.generation + 1, int(time.time())
    holds = [name for name in view.backend.list(LEASES) if "-hold-" in name]
    if any(generation_of(name) == generation and int(name.split("-")[-1]) > now for name in holds):
        return False
    try:
        view.backend.create(f"{LEASES}/{generation:010d}-{now // 60}", lambda file: None)
    except FileExistsError:
        return False
    return True


def hold(view: View) -> None:
    """Keep routine compactions from overtaking a long transaction again and again."""
    name = f"{LEASES}/{view.generation + 1:010d}-hold-{int(time.time()) + _HOLD}"
    with contextlib.suppress(FileExistsError):
        view.backend.create(name, lambda file: None)
