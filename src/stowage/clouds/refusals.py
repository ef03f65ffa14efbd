"""Sort a cloud's refusals by what the autoscaler should do next."""

from http import HTTPStatus

from stowage.model.errors import CloudBusyError, CloudError

_BUSY = (
    HTTPStatus.CONFLICT,
    HTTPStatus.PRECONDITION_FAILED,
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.SERVICE_UNAVAILABLE,
)
_HINTS: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: "check the identity in use, as docs/clouds.md describes.",
    HTTPStatus.FORBIDDEN: "grant the permissions that docs/clouds.md lists.",
    HTTPStatus.NOT_FOUND: "check the group's `id` and the options under `cloud`.",
}


def refusal(status: int, words: str, retry_after: str = "") -> CloudError:
    """What an HTTP status says by itself. Only the cloud's own codes can tell a lack of capacity."""
    if status not in _BUSY:
        return CloudError(words, _HINTS.get(status, ""))
    return CloudBusyError(words, float(retry_after)) if retry_after.isdecimal() else CloudBusyError(words)
