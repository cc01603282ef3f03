"""Silencing what one incident is about, and undoing that."""

from dataclasses import replace

from flowmoth.core.site_options import FilePath
from flowmoth.errors import InputError
from flowmoth.pipeline.site_file import with_site_file
from flowmoth.state.database import Database
from flowmoth.state.dismissals import Dismissal
from flowmoth.state.place import named_or_only_folder
from flowmoth.triage.incident import Incident


def dismiss(
    id: str,
    state: FilePath | None = None,
    *,
    note: str = "",
    undo: bool = False,
    site: FilePath | None = None,
) -> Dismissal:
    """Stop reporting this incident's family for its host toward its peers, or `undo` that.

    It returns the dismissal that was made or undone. A running service heeds it without a restart.
    """
    folder = named_or_only_folder(with_site_file(site, state=state)["state"])
    id = id.strip().lower()
    with Database(folder) as database:
        earlier = [one for one in database.dismissals() if one.id == id]
        if undo:
            if not earlier:
                raise InputError(f"{id!r} was not dismissed: see `flowmoth incidents --dismissed`")
            database.undismiss(id)
            return earlier[-1]
        dismissal = Dismissal.of(_incident(database, id), note)
        dismissal = replace(dismissal, id=id)
        for one in earlier:
            if one.host == dismissal.host:
                peers = tuple(dict.fromkeys((*one.peers, *dismissal.peers)))
                dismissal = replace(dismissal, peers=peers, note=note or one.note)
        database.dismiss(dismissal)
    return dismissal


def dismissals(state: FilePath | None = None) -> list[Dismissal]:
    """Those in force, the oldest first."""
    with Database(named_or_only_folder(state)) as database:
        return database.dismissals()


def _incident(database: Database, id: str) -> Incident:
    """An id that was paged may since have become part of another incident."""
    known = [entry.incident for entry in database.entries()]
    for incident in sorted(known, key=lambda one: one.id != id):
        if id == incident.id or id in incident.merged:
            return incident
    raise InputError(f"the state in {database.folder} has no incident with the id {id!r}")
