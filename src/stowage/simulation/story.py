"""What happened in a history, a line for each change, to be read when it fails."""

from collections.abc import Collection, Iterator

from stowage.kube.clock import Clock
from stowage.simulation.api_server import ApiServer, Change, is_ready
from stowage.simulation.cloud import SimulatedCloud
from stowage.simulation.machines import ZONE
from stowage.simulation.node import hami
from stowage.simulation.patches import Object

FAULT = "FAULT"


class Story:
    def __init__(self, server: ApiServer, cloud: SimulatedCloud, clock: Clock) -> None:
        self._clock = clock
        # Changes are put into words only if they are read.
        self._entries: list[tuple[float, Change | tuple[str, str]]] = []
        server.any_changed.connect(self._changed)
        cloud.requested.connect(lambda each: self.tell("cloud", f"is asked: {each.group} {each.verb} {each.argument}"))

    def tell(self, who: str, what: str) -> None:
        self._entries.append((self._clock.monotonic(), (who, what)))

    def lines(self, about: Collection[str] = ()) -> Iterator[str]:
        """With `about`, only the faults, the changes of leader and the lines that name one of those objects."""
        for moment, entry in self._entries:
            who, what = (entry.actor, _describe(entry)) if isinstance(entry, Change) else entry
            is_lease = isinstance(entry, Change) and entry.plural == "leases"
            if what and (not about or who == FAULT or is_lease or any(name in what for name in about)):
                yield f"{int(moment // 60):3}:{moment % 60:06.3f}  {who:<24} {what}"

    def _changed(self, change: Change) -> None:
        if change.plural != "leases" or _summary(change.plural, change.before) != _summary(change.plural, change.after):
            self._entries.append((self._clock.monotonic(), change))


def _describe(change: Change) -> str:
    if change.plural == "events":
        event = change.latest
        return f"event {event['reason']} on {event['regarding']['name']}: {event['note']}"
    subject, before, after = (
        f"{change.plural} {change.key}",
        *(_summary(change.plural, it) for it in (change.before, change.after)),
    )
    if change.after is None:
        return f"{subject} is gone"
    news = " ".join(f"{key}={value or '-'}" for key, value in after.items() if value != before.get(key, ""))
    if change.before is None:
        return f"{subject} is created {news}"
    return f"{subject} {news} {change.subresource}".rstrip() if news else ""


def _summary(plural: str, source: Object | None) -> dict[str, object]:
    """The fields that tell a story."""
    if source is None:
        return {}
    metadata, spec, status = source["metadata"], source.get("spec", {}), source.get("status", {})
    annotations = metadata.get("annotations", {})
    match plural:
        case "pods":
            fields = {
                "asks": spec["containers"][0]["resources"].get("limits", ""),
                "node": spec.get("nodeName", ""),
                "cards": annotations.get(hami.ALLOCATED, ""),
                "markedFor": metadata.get("labels", {}).get(hami.ASSIGNED_NODE, ""),
                "nominated": status.get("nominatedNodeName", ""),
                "owner": ",".join(each["name"] for each in metadata.get("ownerReferences", ())),
                "phase": "Terminating"
                if "deletionTimestamp" in metadata
                else "Ready"
                if is_ready(source)
                else status["phase"],
            }
        case "nodes":
            fields = {
                "zone": metadata.get("labels", {}).get(ZONE, ""),
                "ready": is_ready(source) or "",
                "registered": hami.REGISTER in annotations or "",
                "lock": annotations.get(hami.LOCK, ""),
                "taints": ",".join(each["key"] for each in spec.get("taints", ())),
            }
        case "persistentvolumeclaims":
            selected = annotations.get("volume.kubernetes.io/selected-node", "")
            fields = {"selectedNode": selected, "volume": spec.get("volumeName", "")}
        case "leases":
            fields = {"holder": spec.get("holderIdentity", "")}
        case "configmaps":
            fields = {"state": source["data"].get("state.json", "").partition(',"config"')[0]}
        case _:
            fields = {
                "replicas": spec.get("replicas", ""),
                **{key: status.get(key, "") for key in ("phase", "message", "nodeName")},
            }
    return fields
