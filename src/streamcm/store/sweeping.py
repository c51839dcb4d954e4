"""Deletes the files that a head no longer needs."""

from streamcm.store.backend import Folder
from streamcm.store.head import HEADS, LEASES, SOURCES, generation_of
from streamcm.store.view import View, files_in


def sweep(view: View) -> None:
    backend = view.backend
    live = {*(file.name for file in view.head.files), *view.loose_counts, *view.loose_logs}

    def is_dead(name: str) -> bool:
        if name.startswith(HEADS):
            return generation_of(name) < view.generation
        # A file of the next generation belongs to a transaction that is still at work.
        is_numbered = name.startswith(LEASES) or "/part_" in name or "/run-" in name
        return not is_numbered or generation_of(name) <= view.generation

    names = (*view.heads, *view.listed, *files_in(backend, SOURCES), *backend.list(LEASES))
    backend.delete(*(name for name in names if name not in live and is_dead(name)))
    if isinstance(backend, Folder):
        backend.delete_drafts()
