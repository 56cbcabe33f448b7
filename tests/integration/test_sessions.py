import os

import httpx
import pytest

from blockmeter_service.api.sessions import LIFETIME_SECONDS, Sessions


@pytest.fixture
def browser(service):
    """A client that holds only a session's cookie, and the header that lets it write."""
    with httpx.Client(base_url=service.url, trust_env=False) as client:
        answer = client.post("/v1/session", headers={"Authorization": f"Bearer {service.token}"})
        assert service.token not in answer.headers["set-cookie"] + answer.text
        yield client, {"Blockmeter-Write-Key": answer.json()["write_key"]}


def test_the_cookie_reads_and_needs_its_key_to_write(browser):
    client, key = browser
    assert [client.get(path).status_code for path in ("/v1/jobs", "/docs", "/openapi.json")] == [200] * 3
    refused = [{}, {"Blockmeter-Write-Key": "0" * 64}, key | {"Sec-Fetch-Site": "same-site"}]
    assert [client.post("/v1/jobs", content="90", headers=headers).status_code for headers in refused] == [403] * 3
    assert client.get("/v1/jobs", headers={"Sec-Fetch-Site": "same-site"}).status_code == 403
    assert client.post("/v1/jobs", content="90", headers=key).status_code == 202


def test_a_session_cannot_renew_itself_or_excuse_a_wrong_token(browser):
    client, key = browser
    assert client.post("/v1/session", headers=key).status_code == 401
    assert client.get("/v1/jobs", headers={"Authorization": "Bearer wrong"}).status_code == 401


def test_signing_out_ends_copies_of_the_cookie(browser):
    client, key = browser
    copy = {"Cookie": "=".join(*client.cookies.items())}
    assert client.delete("/v1/session", headers=key).status_code == 204
    assert not client.cookies
    assert client.get("/v1/jobs", headers=copy).status_code == 401


def test_the_cookie_is_secure_behind_a_tls_proxy(service):
    headers = {"Authorization": f"Bearer {service.token}", "X-Forwarded-Proto": "https"}
    assert "Secure" in httpx.post(f"{service.url}/v1/session", headers=headers, trust_env=False).headers["set-cookie"]


def test_only_the_dashboards_own_files_are_served(service):
    with httpx.Client(base_url=service.url, trust_env=False) as stranger:
        assert "script-src 'self';" in stranger.get("/").headers["content-security-policy"]
        assert stranger.get("/static/pages/job.js").headers["content-type"].startswith("text/javascript")
        assert stranger.get("/static/..%2f__init__.py").status_code == 404


def test_a_session_outlasts_a_restart_but_not_its_token_or_lifetime(tmp_path):
    cookie = Sessions(tmp_path, "token").open()
    sessions = Sessions(tmp_path, "token")
    assert sessions.is_open(cookie)
    assert not Sessions(tmp_path, "another").is_open(cookie)
    [path] = tmp_path.iterdir()
    os.utime(path, (0, path.stat().st_mtime - LIFETIME_SECONDS - 1))
    assert not sessions.is_open(cookie)
    sessions.open()
    assert not path.exists()
