"""Checks an error reply."""


def problem(response, status, code, outcome="not_started"):
    """Asserts that `response` is this problem, and returns it."""
    assert response.headers["content-type"] == "application/problem+json", response.text
    body = response.json()
    assert (response.status_code, body["code"], body["outcome"]) == (status, code, outcome), body
    assert body["detail"]
    assert len(body["trace_id"]) == 32
    return body
