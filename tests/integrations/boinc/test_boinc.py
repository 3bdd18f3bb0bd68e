import pytest

from headroom.core.changes.models import Change
from tests.support.imports import PASSWORD, by_name, noted, sample


def limits(inner):
    return f"<config><max_jobs_in_progress>\n{inner}\n</max_jobs_in_progress></config>"


def test_project_and_app_limits_are_policies_per_node(send):
    policies = by_name(send("boinc", sample("config_aux.xml")))
    assert policies["boinc"]["job_limits"] == [
        {"per": "node", "count": "total", "max": 40},
        {"per": "node", "count": "gpu", "max": 2, "per_processor": True},
    ]
    assert policies["boinc-sieve"]["applies_to"] == {"apps": ["sieve"]}
    assert policies["boinc-sieve"]["job_limits"] == [{"per": "node", "count": "cpu", "max": 5}]


def test_the_older_settings_are_always_per_processor(send):
    reply = send("boinc", sample("config.xml"))
    found = [(each["count"], each["max"], each["per_processor"]) for each in reply["policies"][0]["job_limits"]]
    assert found == [("cpu", 2, True), ("gpu", 3, True)]
    assert noted(reply, "64 CPUs")
    assert noted(reply, "line 7", "daily_result_quota")


def test_the_password_is_not_stored_logged_or_echoed(send, caplog):
    caplog.set_level("DEBUG")
    file = sample("config.xml")
    replies = [send("boinc", file), send("nodes", file, 400), send("ocean", file, 400)]
    for damaged in (f"&{PASSWORD};", f"<{PASSWORD}>", f"{PASSWORD}&", f"{PASSWORD}</{PASSWORD}>"):
        replies.append(send("boinc", file.replace(PASSWORD, damaged), 400))
    assert Change.objects.exists()
    assert "hunter2" not in f"{replies} {list(Change.objects.values())} {caplog.text}"


@pytest.mark.parametrize(
    ("inner", "words"),
    [
        ("<project><cpu_limit><jobs>2.5</jobs></cpu_limit></project>", "'2.5'"),
        ("<project><cpu_limit><jobs>-1</jobs></cpu_limit></project>", "'-1'"),
        ("<project><cpu_limt><jobs>2</jobs></cpu_limt></project>", "“cpu_limit”"),
        ("<project><cpu_limit>2</cpu_limit></project>", "no <jobs>"),
        ("<app><total_limit><jobs>2</jobs></total_limit></app>", "no <app_name>"),
    ],
)
def test_what_boinc_drops_without_a_word_is_noted_with_its_line(send, inner, words):
    reply = send("boinc", limits(inner))
    assert reply["policies"] == []
    assert noted(reply, "line 2", words)


@pytest.mark.slow
def test_per_proc_does_nothing_on_the_total(send):
    reply = send("boinc", limits("<project><total_limit><jobs>2</jobs><per_proc>1</per_proc></total_limit></project>"))
    assert reply["policies"][0]["job_limits"] == [{"per": "node", "count": "total", "max": 2}]
    assert noted(reply, "per_proc")


def test_apps_keep_their_exact_names_and_the_first_of_a_name_counts(send):
    apps = [("a b", 1), ("a/b", 2), ("a b", 3)]
    inner = "".join(f"<app><app_name>{a}</app_name><total_limit><jobs>{n}</jobs></total_limit></app>" for a, n in apps)
    reply = send("boinc", limits(inner))
    assert [(p["applies_to"]["apps"], p["job_limits"][0]["max"]) for p in reply["policies"]] == [
        (["a b"], 1),
        (["a/b"], 2),
    ]
    assert noted(reply, "any other app")


def test_blank_lines_a_mark_and_letter_case_change_nothing(send):
    file = sample("config_aux.xml")
    clean = send("boinc", file, dry_run=1)
    for variant in ("\ufeff\n\n" + file, file.replace("jobs>", "JOBS>"), file.encode("utf-16")):
        assert send("boinc", variant, dry_run=1) == clean


@pytest.mark.parametrize(
    ("file", "line", "cause"),
    [
        (limits("<project>\n<cpu_limit>\n</project>"), 4, "opens on line 3"),
        ("\n\n<config>\n<a>", 4, "not closed"),
        ('<!DOCTYPE config [\n<!ENTITY a "b">]><config>&a;</config>', 2, "entities"),
        ('<!DOCTYPE config SYSTEM "no-such.dtd"><config/>', 1, "external"),
        ("<app_config/>", 1, "not a BOINC configuration"),
        pytest.param("<config>" + "<a>" * 100_000, 1, "nested", id="deep"),
    ],
)
def test_a_fault_names_its_line_and_cause(refusal, file, line, cause):
    detail = refusal("boinc", file)
    assert detail.startswith(f"line {line}: ")
    assert cause in detail
