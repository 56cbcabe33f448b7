"""Generated requests, valid and not, against every route."""

import os

import httpx
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

EXAMPLES = int(os.environ.get("SCHEMATHESIS_EXAMPLES", 12))


@pytest.fixture
def http(service):
    """Removes the generated jobs afterwards, as some wait for CPUs that do not exist."""
    headers = {"Authorization": f"Bearer {service.token}"}
    with httpx.Client(base_url=service.url, headers=headers, timeout=60, trust_env=False) as client:
        earlier = {job["id"] for job in client.get("/v1/jobs?limit=1000").json()}
        yield client
        for job in client.get("/v1/jobs?limit=1000").json():
            if job["id"] not in earlier:
                client.delete(f"/v1/jobs/{job['id']}")


def fuzz(http, service, operation, mode):
    job = http.post("/v1/jobs", json={"blocks": ["4801d8", "3b31", "0f05", "="]}).json()["id"]
    http.get(f"/v1/jobs/{job}", params={"wait": 50})

    @settings(max_examples=EXAMPLES, deadline=None, derandomize=True, database=None, suppress_health_check=HealthCheck)
    @given(operation.as_strategy(generation_mode=mode), st.integers(0, 3))
    def check(case, use_real_job):
        if use_real_job:
            for parameters in filter(None, (case.path_parameters, case.query)):
                parameters.update({name: job for name in ("job_id", "job", "other") if name in parameters})
        headers = {"Authorization": f"Bearer {service.token}"}
        case.call_and_validate(service.url, headers=headers, checks=[schemathesis.checks.not_a_server_error])

    check()


@pytest.mark.parametrize("mode", GenerationMode)
def test_no_request_gets_a_server_error(http, service, mode):
    schema = schemathesis.openapi.from_dict(http.get("/openapi.json").json())
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) >= 14
    for operation in operations:
        # A request can be invalid only if it has something other than a free string in its path.
        if mode is GenerationMode.POSITIVE or len(operation.query):
            fuzz(http, service, operation, mode)
