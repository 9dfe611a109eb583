"""Authorization. Addresses other than loopback are tried on the app object, never on a socket."""

import pytest
from starlette.testclient import WebSocketDenialResponse

from affectmap.errors import InputError
from affectmap.server.settings import Access

TOKEN = "a-token-for-tests-only"


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:1", "127.0.0.1:8765", "[::1]:8765"])
def test_auth_accepts_loopback_hosts(client, host):
    assert client.get("/", headers={"host": host}).status_code == 200


@pytest.mark.parametrize(
    "host", ["other.example", "localhost.other.example", "a@localhost", "192.0.2.1", "[::1", ""]
)
def test_auth_rejects_other_hosts(client, host):
    assert client.get("/about", headers={"host": host}).status_code == 403


@pytest.mark.parametrize("origin", ["http://other.example", "http://localhost:9", "null"])
def test_auth_rejects_other_origins(client, origin):
    assert client.post("/analyze", headers={"origin": origin}).status_code == 403
    with (
        pytest.raises(WebSocketDenialResponse) as denial,
        client.websocket_connect("ws://localhost:8765/live", headers={"origin": origin}),
    ):
        pass
    assert denial.value.status_code == 403


@pytest.mark.parametrize(
    "options",
    [
        {"host": "0.0.0.0"},
        {"host": "::"},
        {"host": ""},
        {"allowed_hosts": ("lab",)},
        {"token": "short"},
    ],
)
def test_access_requires_a_long_token_beyond_loopback(options):
    with pytest.raises(InputError, match="token"):
        Access(**options)


def test_serve_command_requires_a_token_beyond_loopback(run, monkeypatch):
    monkeypatch.delenv("AFFECTMAP_TOKEN", raising=False)
    process = run("serve", "--host", "0.0.0.0", timeout=60)
    assert process.returncode == 2
    assert "AFFECTMAP_TOKEN" in process.stderr


def test_auth_requires_token_as_header_or_cookie(create_client):
    client = create_client(access=Access("0.0.0.0", TOKEN, ("lab",)))
    for path in ("/", "/?token=wrong", f"/about?token={TOKEN}", "/openapi.json", "/page/icon.svg"):
        assert client.get(path).status_code == 401
    with pytest.raises(WebSocketDenialResponse), client.websocket_connect("ws://lab/live"):
        pass
    for host, status in {"lab": 200, "192.0.2.1:8765": 200, "other.example": 403}.items():
        headers = {"authorization": f"Bearer {TOKEN}", "host": host}
        assert client.get("/about", headers=headers).status_code == status

    response = client.get(f"/?token={TOKEN}")
    assert (response.status_code, response.url.query) == (200, b"")
    assert "HttpOnly" in response.history[0].headers["set-cookie"]
    assert client.get("/about").status_code == 200


def test_security_policy_allows_only_own_origin(client):
    policy = client.get("/").headers["content-security-policy"]
    sources = {source for rule in policy.split(";") for source in rule.split()[1:]}
    assert policy.startswith("default-src 'none'")
    assert sources == {"'none'", "'self'", "blob:"}
    assert client.get("/docs").status_code == client.get("/redoc").status_code == 404
