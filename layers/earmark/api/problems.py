"""Every failure as an RFC 9457 problem. Only a Refusal's text is shown: any other may quote a secret."""

from http import HTTPStatus

from earmark import telemetry
from earmark.api.routing import MethodNotAllowed, Reply
from earmark.api.wire import Mistake, Problem
from earmark.core import bounds
from earmark.core.errors import Invalid, NotFound, Refusal, Unavailable
from earmark.storage.payloads import PayloadMissing
from earmark.storage.rows import FAILED_CALL, NewerFormat

MEDIA_TYPE = "application/problem+json"

_RETRY_AFTER_SECONDS = 1


class Internal(Refusal):
    status, code = 500, "internal"


def refusal_for(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, PayloadMissing):
        return NotFound("It was deleted while it was being read.")
    telemetry.log_failure("request failed", error)
    if isinstance(error, NewerFormat):
        return Unavailable("A later version of Earmark wrote this data, and only that version can read it.")
    if isinstance(error, FAILED_CALL):
        return Unavailable("An AWS service failed or is busy. The request may have taken effect; repeat it.")
    return Internal("The request failed unexpectedly. The log has the cause, under this request id.")


def reply(refusal: Refusal) -> Reply:
    headers = {}
    if refusal.status == 401:
        headers["WWW-Authenticate"] = 'Bearer realm="earmark", ApiKey realm="earmark"'
    if isinstance(refusal, MethodNotAllowed):
        headers["Allow"] = ", ".join(refusal.allowed)
    if refusal.status == 503 or refusal.retry_after_seconds is not None:
        headers["Retry-After"] = str(refusal.retry_after_seconds or _RETRY_AFTER_SECONDS)
    problem = Problem(
        title=HTTPStatus(refusal.status).phrase,
        status=refusal.status,
        code=refusal.code,
        detail=bounds.printable(refusal.detail),
        request_id=telemetry.request_id(),
        errors=[Mistake(**mistake) for mistake in refusal.errors] if isinstance(refusal, Invalid) else None,
    )
    return Reply(problem.model_dump_json(), MEDIA_TYPE, refusal.status, headers)
