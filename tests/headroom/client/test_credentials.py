"""Which server and token a client command uses."""

import pytest

from headroom.client import credentials
from headroom.client.credentials import Credentials
from headroom.client.failures import InvalidInput

LOGIN = Credentials("https://lab.example.org/headroom", "hr_saved")


@pytest.fixture(autouse=True)
def logged_in(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    credentials.save(LOGIN)


@pytest.mark.parametrize(
    ("url", "token", "expected"),
    [
        ("", "", LOGIN),
        (f"{LOGIN.url}/api/v1/", "", LOGIN),
        ("", "hr_given", Credentials(LOGIN.url, "hr_given")),
        ("https://other.example.org", "", Credentials("https://other.example.org")),
        ("http://lab.example.org/headroom", "", Credentials("http://lab.example.org/headroom")),
        ("https://lab.example.org", "hr_given", Credentials("https://lab.example.org", "hr_given")),
    ],
)
def test_variables_win_and_a_saved_token_goes_only_to_its_server(monkeypatch, url, token, expected):
    monkeypatch.setenv("HEADROOM_URL", url)
    monkeypatch.setenv("HEADROOM_TOKEN", token)
    assert credentials.current() == expected


@pytest.mark.parametrize("content", [b"", b"[]", b'{"url": 1, "token": 2}', b"\xff"])
def test_a_damaged_file_is_named(content):
    credentials.login_file().write_bytes(content)
    with pytest.raises(InvalidInput, match=r"login\.json is damaged"):
        credentials.saved()
