"""Empty files that keep writers from doing work that would be thrown away. Nothing depends on them."""

import contextlib
import time

from streamcm.store.head import HEADS, LEASES, generation_of
from streamcm.store.view import View, files_in

_HOLD = 900  # seconds


def take(view: View) -> bool:
    """Whether to compact now. Of many who ask in a minute one is told to, and none during a hold."""
    generation, now = view.generation + 1, int(time.time())
    holds = [name for name in view.backend.list(LEASES) if "-hold-" in name]
    if any(generation_of(name) == generation and int(name.split("-")[-1]) > now for name in holds):
        return False
    try:
        view.backend.create(f"{LEASES}/{generation:010d}-turn-{now // 60}", lambda file: None)
    except FileExistsError:
        return False
    return True


def hold(view: View) -> None:
    """Keep routine compactions from overtaking a long transaction again and again."""
    now = int(time.time())
    names = [f"{view.generation + 1:010d}-hold-{now + _HOLD}"]
    if view.old_files:
        # Writers of format 1 know no hold, but compact only if they can create the lease of their
        # minute. One may be at work already, so those of the generation after it are taken too.
        newest = max(map(generation_of, files_in(view.backend, HEADS)), default=0)
        minutes = range(now // 60, (now + _HOLD) // 60)
        names += [f"{newest + ahead:010d}-{minute}" for minute in minutes for ahead in (1, 2)]
    for name in names:
        with contextlib.suppress(FileExistsError):
            view.backend.create(f"{LEASES}/{name}", lambda file: None)
