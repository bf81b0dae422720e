"""What goes into the decoding of a request's bodies, and what comes out.

Both are pickled for a decoder process. mypyc can unpickle only a class whose arguments all have defaults.
"""

from sidecar.audit.event import NO_OBJECT, ResponseStatus
from sidecar.audit.request_info import UNKNOWN_REQUEST, RequestInfo
from sidecar.codec.body import MAX_BODY_BYTES, Body
from sidecar.recording.object_ref import ref_from_url
from sidecar.redaction.model import FingerprintKey


class Job:
    """A finished request. A body that is empty, or was not captured, is None."""

    def __init__(
        self, info: RequestInfo = UNKNOWN_REQUEST, code: int = 0, target: str = "", user_agent: str = ""
    ) -> None:
        self.info = info
        self.code = code
        self.target = target
        self.user_agent = user_agent
        self.secrets: tuple[bytes, ...] = ()  # that the target and the user agent have lost
        self.request: Body | None = None
        self.response: Body | None = None
        self.record_request = False
        self.record_response = False
        self.omit_managed_fields = False
        self.body_limit = MAX_BODY_BYTES
        self.fingerprint_key: FingerprintKey | None = None

    def size(self) -> int:
        request, response = self.request, self.response
        return (0 if request is None else len(request.data)) + (0 if response is None else len(response.data))


class Findings:
    """The fields of an event that depend on the bodies. At first they are what the URL and the code say."""

    def __init__(self, job: Job | None = None) -> None:
        job = job or Job()
        self.object_ref = ref_from_url(job.info)
        self.response_status = ResponseStatus(metadata={}, code=job.code)
        self.request_object = NO_OBJECT
        self.response_object = NO_OBJECT
        self.omitted: dict[str, str] = {}  # why the "request" or the "response" is missing
        self.annotations: dict[str, str] = {}
        self.request_uri = job.target
        self.user_agent = job.user_agent
