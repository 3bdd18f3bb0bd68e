"""`headroom run --anywhere`, through a real ssh and sshd."""

import os
import signal
import socket
import subprocess
import sys
from collections import Counter

import pexpect
import psutil
import pytest

from headroom.client import credentials
from headroom.client.running.process_tree import is_alive
from tests.headroom.client.conftest import NO_SYSTEMD
from tests.support.programs import eventually, free_port
from tests.support.server import HEADROOM
from tests.support.sshd import sshd

pytestmark = pytest.mark.slow

BASE_PATH = "/headroom"
STUBBORN = ("sh", "-c", "trap '' TERM HUP; echo $$; while :; do sleep 0.1; done")
ON_ANOTHER_MACHINE = """
from headroom.cli import main
from headroom.client.remote import near_side
near_side.loopback_id = lambda: "another machine"
main()
"""


def equip(server):
    (server.far / "headroom").symlink_to(HEADROOM)
    (server.far / "systemd-run").write_text(NO_SYSTEMD)
    (server.far / "systemd-run").chmod(0o755)
    (server.folder / ".bashrc").write_text("printf 'Welcome to the lab'; echo 'Mind the quota' >&2")


@pytest.fixture(scope="module")
def ssh(tmp_path_factory):
    with sshd(tmp_path_factory.mktemp("sshd")) as server:
        equip(server)
        yield server


@pytest.fixture
def lab(lab, ssh):
    lab.script("bin/ssh", ssh.wrapper())
    return lab


def anywhere(lab, *arguments, program=(HEADROOM,), input=b"", **env):
    return subprocess.run(
        [*program, "run", "--anywhere", "--label", f"lab={lab.node}", "--ram", "1", *arguments],
        env=lab.env | env,
        cwd=lab.folder,
        input=input,
        capture_output=True,
        timeout=60,
        start_new_session=True,
    )


def test_arguments_streams_variables_the_folder_and_the_status_pass_through(lab):
    words = [b"a b", b"", b"'\"`", b"two\nlines", b"$HOME", b"*", b"\xff\xfe", b"-oProxyCommand=x", b"!\\", b"~"]
    script = (
        'printf "%s\\0" "$PWD" "$RATE" "$CUDA_VISIBLE_DEVICES" "${SSH_CONNECTION%% *}" "$@"; cat; echo no >&2; exit 255'
    )
    data = b"\n~.\n" + os.urandom(3 * 2**20)
    done = anywhere(lab, "--gpu", "2", "--", "sh", "-c", script, "sh", *words, input=data, RATE="0.1")
    assert done.stdout == b"\0".join([bytes(lab.folder), b"0.1", b"0,1", b"127.0.0.1", *words, data]), done.stderr
    assert [line for line in done.stderr.splitlines() if not line.startswith(b"headroom: ")] == [b"no"]
    assert (done.returncode, lab.newest()["state"], lab.newest()["exit_status"]) == (255, "finished", 255)


def test_signals_pass_unread_input_and_the_token_is_on_no_command_line(lab):
    script = "trap 'echo usr1' USR1; trap 'echo int' INT; trap 'exit 9' TERM; echo ready; while :; do sleep 0.1; done"
    process = lab.start("--anywhere", "sh", "-c", script)
    assert process.stdout.readline() == "ready\n", lab.said()
    os.set_blocking(process.stdin.fileno(), False)
    with pytest.raises(BlockingIOError):
        for _ in range(1000):
            os.write(process.stdin.fileno(), bytes(2**16))
    command_lines = [" ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"])]
    assert any(f"-- {lab.node} sh -c" in line for line in command_lines)
    assert not any(lab.env["HEADROOM_TOKEN"] in line for line in command_lines)
    process.send_signal(signal.SIGUSR1)
    assert process.stdout.readline() == "usr1\n"
    os.killpg(process.pid, signal.SIGINT)  # ssh is in this group too.
    assert process.stdout.readline() == "int\n"
    process.terminate()
    assert (process.wait(20), lab.newest()["exit_status"]) == (9, 9)


def test_a_closed_output_ends_the_command_as_in_any_pipeline(lab):
    process = lab.start("--anywhere", "yes")
    assert process.stdout.readline() == "y\n", lab.said()
    process.stdout.close()
    assert process.wait(20) == 128 + signal.SIGPIPE


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "cut off"])
def test_the_command_and_its_booking_end_when_the_client_has_gone(lab, fate):
    lease = "600" if fate == signal.SIGKILL else "4"
    process = lab.start("--anywhere", "--gpu", "1", "--lease", lease, "--grace", "1", *STUBBORN)
    (command,) = lab.watch(process.stdout.readline())
    lab.pids += psutil.Process(process.pid).children()
    os.killpg(process.pid, fate)
    eventually(lambda: lab.newest()["state"] != "running", 30)
    assert not is_alive(command)


def test_a_client_that_is_suspended_keeps_its_command_for_longer_than_the_lease(lab):
    process = lab.start("--anywhere", "--lease", "4", "sh", "-c", "echo ready; sleep 5; exit 7")
    assert process.stdout.readline() == "ready\n", lab.said()
    process.send_signal(signal.SIGTSTP)
    eventually(lambda: lab.newest()["state"] != "running")
    assert (psutil.Process(process.pid).status(), lab.newest()["exit_status"]) == ("stopped", 7)
    process.send_signal(signal.SIGCONT)
    assert process.wait(20) == 7


def test_a_lost_connection_is_told_from_the_commands_status(lab):
    process = lab.start("--anywhere", "--grace", "1", *STUBBORN)
    (command,) = lab.watch(process.stdout.readline())
    (connection,) = psutil.Process(process.pid).children()
    connection.kill()
    assert (process.wait(20), lab.newest()["state"]) == (125, "cancelled")
    assert f"The connection to {lab.node} was lost" in lab.said()
    eventually(lambda: not is_alive(command))


def assert_one_line_and_freed(lab, done, text, status=125):
    (line,) = done.stderr.decode().splitlines()
    assert text in line
    assert (done.returncode, done.stdout, lab.newest()["state"]) == (status, b"", "cancelled")


def test_a_host_that_cannot_be_reached_gives_one_line_and_frees_the_booking(lab, ssh):
    lab.script("bin/ssh", ssh.wrapper(port=free_port()))
    assert_one_line_and_freed(lab, anywhere(lab, "true"), f"Cannot reach {lab.node}: ssh: connect to host")


def test_so_does_one_without_headroom(lab, tmp_path_factory):
    with sshd(tmp_path_factory.mktemp("bare")) as bare:
        lab.script("bin/ssh", bare.wrapper())
        assert_one_line_and_freed(lab, anywhere(lab, "true"), f"{lab.node} has no `headroom`")


def test_so_does_one_without_the_folder_or_the_program(lab):
    assert_one_line_and_freed(lab, anywhere(lab, "no-such-program"), f"no such command on {lab.node}", 127)
    (lab.folder / "link").symlink_to(lab.folder)
    lab.script("bin/ssh", (lab.folder / "bin/ssh").read_text().replace("exec", "rm link; exec"))
    done = anywhere(lab, "true", PWD=f"{lab.folder}/link")
    assert_one_line_and_freed(lab, done, f"Cannot enter {lab.folder}/link on {lab.node}: No such file")


def test_a_server_on_the_clients_loopback_is_reached_through_ssh_or_not_at_all(lab, ssh):
    client = (sys.executable, "-c", ON_ANOTHER_MACHINE)
    done = anywhere(lab, "sh", "-c", 'echo "[$HEADROOM_TOKEN]"; exit 3', program=client)
    assert (done.returncode, done.stdout, lab.newest()["exit_status"]) == (3, b"[]\n", 3), done.stderr
    lab.script("bin/ssh", ssh.wrapper("ClearAllForwardings=yes"))
    assert_one_line_and_freed(lab, anywhere(lab, "true", program=client), "HEADROOM_URL is a loopback address")


def test_this_machine_needs_no_ssh(lab):
    done = anywhere(lab, "sh", "-c", 'echo "[$SSH_CONNECTION]"', HEADROOM_NODE=lab.node)
    assert (done.returncode, done.stdout) == (0, b"[]\n"), done.stderr


def test_a_booking_on_another_node_is_entered_and_left_booked(lab):
    booking = lab.post("jobs/", resources={"gpu": 2, "ram": 1}, node=lab.node, user="ann")
    done = lab.headroom("run", "--job", booking["id"], "--anywhere", "sh", "-c", "echo $HEADROOM_JOB $SSH_CONNECTION")
    assert done.stdout.startswith(f"{booking['id']} 127.0.0.1"), done.stderr
    assert (done.returncode, lab.job(booking["id"])["state"]) == (0, "running")


def test_a_terminal_passes_through_and_is_left_as_it_was(lab):
    env = lab.env | {"PS1": "$?> ", "TERM": "dumb", "HISTFILE": ""}
    run = f"headroom run --anywhere --node {lab.node}"
    options = {"env": env, "cwd": lab.folder, "encoding": "utf-8", "preexec_fn": lab.hear_signals}
    with pexpect.spawn("bash", ["--norc", "-i"], dimensions=(30, 200), **options) as shell:
        shell.expect_exact("0> ")
        shell.sendline(
            f"for n in 1 2; do {run} sh -c 'stty size; read line; echo got $line; stty size; exec cat'; done"
        )
        shell.expect_exact("30 200\r\n")
        assert lab.env["HEADROOM_TOKEN"] not in shell.before
        shell.setwinsize(40, 210)
        eventually(lambda: lab.newest()["used"])
        shell.sendline("hello")
        shell.expect_exact("hello\r\ngot hello\r\n40 210\r\n")
        shell.sendintr()
        shell.expect_exact("130> ")
        # In the background it takes no keys, and output to a file gains no carriage return.
        shell.sendline(f"{run} sh -c 'echo out; test -t 2' >log & wait $!")
        shell.sendline("echo typed $? ahead")
        shell.expect_exact("typed 0 ahead\r\n")
    assert (lab.folder / "log").read_bytes() == b"out\n"


def test_an_sshd_that_is_past_its_max_startups_is_tried_again(lab, tmp_path_factory):
    with sshd(tmp_path_factory.mktemp("busy"), "MaxStartups 1", "LogLevel DEBUG1") as busy:
        equip(busy)
        lab.script("bin/ssh", busy.wrapper())
        with eventually(lambda: unfinished_login(busy.port)) as login:
            drops = busy.log.read_text().count("MaxStartups")
            process = lab.start("--anywhere", "echo", "ran")
            eventually(lambda: busy.log.read_text().count("MaxStartups") > drops)
            login.shutdown(socket.SHUT_RDWR)
        assert (process.stdout.read(), process.wait(20)) == ("ran\n", 0), lab.said()


def unfinished_login(port):
    login = socket.create_connection(("127.0.0.1", port))
    return login if login.recv(4) == b"SSH-" else login.close()


def test_a_sweep_fills_every_free_card(lab):
    nodes = [lab.node, f"{lab.node}-b", f"{lab.node}-c"]
    for name in nodes[1:]:
        lab.post("nodes/", name=name, capacity={"cpu": 8, "ram": 32, "gpu": 2}, labels={"lab": lab.node})
    lab.book(gpu=1, cpu=1, ram=1)
    words = [HEADROOM, "run", "--anywhere", "--label", f"lab={lab.node}", "--gpu", "1", "--name", lab.node]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    lab.processes += [
        subprocess.Popen([*words, "sh", "-c", "touch ran-$HEADROOM_JOB; cat"], env=lab.env, cwd=lab.folder, **streams)
        for _ in range(6)
    ]
    eventually(lambda: len(list(lab.folder.glob("ran-*"))) == 5, 120)
    running = [lab.job(path.name.removeprefix("ran-")) for path in lab.folder.glob("ran-*")]
    assert Counter(job["node"] for job in running) == dict(zip(nodes, (1, 2, 2), strict=True))
    assert len({(job["node"], *job["cards"]) for job in running}) == 5
    for process in lab.processes:
        process.stdin.close()
    assert [process.wait(60) for process in lab.processes] == [0] * 6


def test_a_saved_login_serves_on_the_far_side_too(lab, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", lab.env["XDG_CONFIG_HOME"])
    credentials.save(credentials.Credentials(lab.env.pop("HEADROOM_URL"), lab.env.pop("HEADROOM_TOKEN")))
    done = anywhere(lab, "--", "echo", "there")
    assert (done.returncode, done.stdout, lab.newest()["state"]) == (0, b"there\n", "finished"), done.stderr
