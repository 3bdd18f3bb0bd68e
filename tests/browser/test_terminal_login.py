"""`headroom login`, from a real terminal command through a real browser."""

import json
import subprocess

from playwright.sync_api import expect

from tests.support.server import HEADROOM

PASSWORD = "long and odd"


def test_a_terminal_is_logged_in_through_the_browser_and_out_again(server, tab, serious_findings, tmp_path):
    server.user("ann", "operator", PASSWORD)
    shell = {"XDG_CONFIG_HOME": str(tmp_path), "HEADROOM_URL": ""}
    command = [HEADROOM, "login", f"{server.url}/", "--no-browser"]
    with subprocess.Popen(command, env=server.env | shell, stdout=subprocess.PIPE, text=True) as login:
        try:
            _, link, instruction = (login.stdout.readline().strip() for _ in range(3))
            tab.goto(link)
            tab.get_by_label("Username").fill("ann")
            tab.get_by_label("Password").fill(PASSWORD)
            tab.get_by_role("button", name="Log in").click()
            tab.get_by_label("Code in the terminal").fill(instruction.partition(": ")[2])
            assert serious_findings() == []
            tab.get_by_role("button", name="Log it in").click()
            expect(tab.get_by_text("Your terminal is logged in")).to_be_visible()
            assert login.wait(30) == 0
            said = login.stdout.read()
        finally:
            login.kill()

    file = tmp_path / "headroom" / "login.json"
    token = json.loads(file.read_text())["token"]
    assert file.stat().st_mode & 0o777 == 0o600
    assert f"Logged in to {server.url} as ann" in said and token not in said + link
    assert server.client(token).get("me/").json() == {"user": "ann", "role": "submitter"}
    assert server.command("jobs", **shell).returncode == 0

    assert "Logged out" in server.command("logout", **shell).stdout
    assert not file.exists() and server.client(token).get("me/").status_code == 401
