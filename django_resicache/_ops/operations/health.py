"""Whether Redis is up and storing, in the words that the dashboard, `stats` and `doctor` all use."""

from collections.abc import Sequence
from typing import NamedTuple

from django_resicache._core import manual
from django_resicache._redis.refusals import Refusal

from .servers import ServerState
from .wording import duration

RECENT_START_S = 3600
NO_ADVICE = "Redis is not storing, so these figures may be out of date."  # In place of what they would suggest.
CONNECTION_ADVICE = "Check LOCATION, that the server is running, and the firewall."
ACL_ADVICE = f"Grant the commands and the key pattern listed in {manual.TOPOLOGIES}"
REMEDIES = {
    Refusal.FULL: "Raise maxmemory, or use volatile-lru so that it can evict.",
    Refusal.REPLICAS: "Bring its replicas back.",
    Refusal.READ_ONLY: "Put the primary first in LOCATION.",
    Refusal.PERSISTENCE: "Check its disk's space and permissions. Its log has the error.",
    Refusal.PASSWORD: "Check the user and the password, in LOCATION or in the options USERNAME and PASSWORD.",
    Refusal.RIGHTS: ACL_ADVICE,
    Refusal.SETTINGS: "Check the database number and the TLS settings. For Redis Cluster, set CLUSTER.",
    Refusal.CLIENTS: "Raise maxclients, or close other clients' connections.",
    Refusal.OTHER: "Look in its log.",
}


class Fault(NamedTuple):
    """Why one server stores nothing."""

    text: str
    remedy: str
    may_pass: bool = False  # It ends by itself.


class Health(NamedTuple):
    """It is storing only if every server is. `notes` tell of what has removed entries without any write."""

    is_storing: bool
    summary: str
    faults: list[Fault]
    notes: list[str]


def of(servers: Sequence[ServerState]) -> Health:
    """`servers` is from `servers.probe`. It is empty if the settings are too wrong to name one."""
    faults = [fault for server in servers if (fault := fault_of(server))]
    if not servers:
        summary = "Nothing is being stored."
    elif not faults:
        summary = "Redis is up and storing."
    elif len(faults) < len(servers):
        summary = f"Redis is not storing on {len(faults)} of its {len(servers)} servers."
    elif all(server.is_silent for server in servers):
        summary = "Redis is not answering, so nothing is being stored."
    else:
        summary = "Redis is up, but it is not storing."
    notes = [note for server in servers for note in _losses(server)]
    return Health(bool(servers) and not faults, summary, faults, notes)


def fault_of(server: ServerState) -> Fault | None:
    if server.is_silent:
        return Fault(
            f"Redis is not answering at {server.name}. {server.error or server.write_error}", CONNECTION_ADVICE
        )
    if server.refusal:
        text = f"Redis at {server.name} refuses {'us' if server.error else 'writes'}, because {server.refusal.value}."
        if server.refusal in (Refusal.OTHER, Refusal.SETTINGS, Refusal.RIGHTS):  # The words alone don't say enough.
            text += f" {server.error or server.write_error}"
        return Fault(text, REMEDIES[server.refusal])
    if server.is_being_swept:
        text = f"Redis at {server.name} restarted or failed over. It stores no load until its old ones are removed."
        return Fault(text, "That needs nothing from you.", may_pass=True)
    return None


def age_of_figures(age_s: float | None) -> str:
    if age_s is None:
        return "No process has reported figures."
    return f"The newest figures were reported {'just now' if age_s < 1 else f'{duration(age_s)} ago'}."


def _losses(server: ServerState) -> list[str]:
    notes = []
    if (up_s := int(server.info.get("uptime_in_seconds", RECENT_START_S))) < RECENT_START_S:
        notes.append(f"{server.name} started {duration(max(1, up_s))} ago, so what was loaded before then is gone.")
    if evicted := int(server.info.get("evicted_keys", 0)):
        notes.append(f"Keys that {server.name} has evicted since it started: {evicted:,}.")
    return notes
