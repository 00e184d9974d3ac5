"""Answers the API server's AdmissionReview."""

from __future__ import annotations

import base64

from msgspec import Struct

from agent_reach.errors import ReachError
from agent_reach.injector.pod import inject
from agent_reach.injector.pod_config import Json
from agent_reach.injector.settings import Settings
from agent_reach.model.codec import Reader, to_json


class _Request(Struct):
    uid: str
    object: Json


class _Review(Struct):
    request: _Request


_REVIEW = Reader(_Review, "AdmissionReview")


def answer_review(body: bytes, settings: Settings) -> bytes:
    request = _REVIEW.from_json(body).request
    response = {"uid": request.uid} | _response(request.object, settings)
    return to_json({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})


def _response(pod: Json, settings: Settings) -> Json:
    try:
        injected = inject(pod, settings)
    except ReachError as error:
        return {"allowed": False, "status": {"code": 400, "message": error.detail}}
    if injected is pod:
        return {"allowed": True}
    patch = [{"op": "replace", "path": f"/{part}", "value": injected[part]} for part in ("metadata", "spec")]
    return {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(to_json(patch)).decode()}
