from datetime import timedelta

import pytest
from django.utils import timezone

from jobs.metering.balances import record_totals
from nodes import history, readings
from nodes.models import HistoryRow
from tests.support.metering import NOON, add_job, add_node, ago, push

HOUR, DAY = 3600, 86400
pytestmark = [pytest.mark.usefixtures("clock"), pytest.mark.django_db]


def rows(api, **query):
    reply = api.get("/api/v1/nodes/a/history/", query)
    assert reply.status_code == 200, reply.json()
    return reply.json()


def line(of, span, resource="cpu"):
    return history.series(of, start=ago(span), end=timezone.now(), now=timezone.now()).get(resource, [])


def entry(series, age, used, **pools):
    figures = history.figures(allocatable={"cpu": 8000}, allocated={"cpu": 4000}, used=used, pools=pools)
    return history.HistoryEntry(series, ago(age).timestamp(), figures)


def tidy():
    history.roll_up(now=timezone.now())
    history.expire(now=timezone.now())


def test_history_is_flat_and_holds_late_samples_once(api):
    add_job(add_node(cpu=8, ram=16), cpu=2)
    for age, cpu in ((5, 3), (35, 2), (35, 2)):
        push(api, at=ago(age), used={"cpu": cpu})
    columns = ("at", "resource", "allocatable", "allocated", "used")
    assert [tuple(row[column] for column in columns) for row in rows(api)] == [
        ("2026-03-10T11:59:25Z", "cpu", 8, 2, 2),
        ("2026-03-10T11:59:25Z", "ram", 16, 0, None),
        ("2026-03-10T11:59:55Z", "cpu", 8, 2, 3),
        ("2026-03-10T11:59:55Z", "ram", 16, 0, None),
    ]


def test_samples_of_one_moment_share_a_row(api):
    add_node(cpu=8, gpu=1)
    push(api, {"used": {"cpu": 2}}, {"cards": [{"index": 0, "util": 0.5}]})
    assert [(row["resource"], row["used"]) for row in rows(api)] == [("cpu", 2), ("gpu", 0.5)]


def test_a_sample_that_was_held_back_gets_the_bookings_of_its_own_time(api):
    node = add_node(cpu=8)
    add_job(node, started=900, ended=500, cpu=3)
    add_job(node, started=900, cpu=1, tier="mid")
    push(api, {"at": ago(600), "used": {"cpu": 1}}, {"at": ago(400), "used": {"cpu": 1}})
    assert [row["allocated"] for row in rows(api)] == [3, 0]


@pytest.mark.parametrize(
    "start",
    ["2026-03-10T11:59:30Z", "2026-03-10T13:59:30+02:00", "2026-03-10T13:59:30 02:00", "2026-03-10 11:59:30"]
    + [str(int(NOON.timestamp() - 30) * factor) for factor in (1, 1000)],
)
def test_a_period_is_read_as_people_and_dashboards_write_it(api, start):
    add_node(cpu=8)
    push(api, *({"at": ago(age), "used": {"cpu": age / 10}} for age in (40, 20, 0)))
    assert [row["used"] for row in rows(api, **{"from": start, "to": ago(10).isoformat()})] == [2]


@pytest.mark.parametrize("path", ["nodes/a/history/", "usage/"])
def test_a_bad_period_names_its_field_and_an_extreme_one_is_answered(api, path):
    add_node(cpu=8)
    for query in ({"from": "last week"}, {"to": "9" * 30}, {"to": "NaN"}, {"from": "2026-03-02", "to": "2026-03-01"}):
        assert api.get(f"/api/v1/{path}", query).json()["errors"][0]["attr"] == next(iter(query))
    for query in ({"from": "0", "to": "9" * 14}, {"from": "0001-01-01"}, {"to": "0001-01-01"}, {"from": "", "to": ""}):
        assert api.get(f"/api/v1/{path}", query).json() == []


def test_rollups_keep_the_mean_and_the_peak_and_do_not_count_unknown_as_zero(clock):
    day = [entry(1, DAY + 60 * n, used, mid={"cpu": 600}) for n, used in ((1, {"cpu": 1000}), (2, {"cpu": 5000}))]
    history.append(entries=[*day, entry(1, DAY + 180, {}), entry(1, 0, {})])
    expected = history.Point(ago(DAY + 300).timestamp(), 8000, 4000, 3000, 5000, 600, None)
    assert line(1, 2 * DAY)[0] == expected
    tidy()
    tidy()
    assert line(1, 2 * DAY)[0] == expected
    history.append(entries=[entry(1, DAY + 30, {"cpu": 6000})])
    for span in (10 * DAY, 300 * DAY):
        clock.shift(span)
        tidy()
        assert line(1, 400 * DAY)[0][1:] == expected._replace(used=4000, peak=6000)[1:]
    assert set(HistoryRow.objects.values_list("step", flat=True)) == {DAY}
    clock.shift(timedelta(days=500))
    tidy()
    assert not HistoryRow.objects.exists()


def test_more_samples_than_one_batch_are_each_rolled_up_once():
    history.append(entries=[entry(series, 7 * HOUR + n, {"cpu": n}) for series in (1, 2, 3) for n in range(1, 400)])
    tidy()
    assert not HistoryRow.objects.filter(step=0).exists()
    assert [row.figures["cpu"][5:] for row in HistoryRow.objects.filter(step=DAY)] == [[399, 399 * 200]] * 3


@pytest.mark.slow
def test_every_span_has_a_bounded_number_of_points_without_gaps_and_takes_few_queries(django_assert_max_num_queries):
    ages = {*range(0, 6 * HOUR, 15), *range(0, 3 * DAY, 300), *range(0, 35 * DAY, HOUR), *range(0, 366 * DAY, DAY)}
    history.backfill(
        entries=[entry(series, age, {"cpu": 1000}) for age in ages for series in (1, history.FLEET)], now=NOON
    )
    for span in (HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY, 365 * DAY):
        with django_assert_max_num_queries(1):
            points = line(1, span)
        assert 70 < len(points) <= 750
        assert {point.used for point in points} == {1000}
        assert {(point.allocatable, point.peak) for point in line(history.FLEET, span)} == {(8000, 1000)}


def test_frequent_samples_are_thinned_without_losing_their_peak():
    history.append(entries=[entry(1, age, {"cpu": 7000 if age == 777 else 1000}) for age in range(2000)])
    points = line(1, HOUR)
    assert len(points) <= 750 and max(point.peak for point in points) == 7000


def test_a_gap_is_a_gap_but_a_sample_of_something_else_is_not():
    uses = {1000: {"cpu": 1}, 990: {}, 980: {"cpu": 2}, 100: {"cpu": 3}}
    history.append(entries=[entry(1, age, used) for age, used in uses.items()])
    assert [(point.allocatable, point.used) for point in line(1, HOUR)] == [
        (8000, 1),
        (8000, 2),
        (None, None),
        (8000, 3),
    ]


@pytest.mark.slow
def test_nodes_that_nothing_measures_and_the_fleet_have_history_too(api, clock):
    quiet, busy = add_node("quiet", cpu=8), add_node("a", cpu=4)
    mirror = add_node("mirror", cpu=2, sources=[{"kind": "kubernetes"}])
    add_job(quiet, cpu=3)
    readings.record_mirrors(states={mirror.pk: readings.MirrorState("kubernetes", NOON, {"cpu": 1000})})
    push(api, used={"cpu": 1.5})
    for _ in range(8):
        record_totals(now=timezone.now())
        clock.shift(30)
    assert [point[1:4] for point in line(quiet.pk, HOUR)] == [(8000, 3000, None)] * 4
    assert [point.allocated for point in line(mirror.pk, HOUR)] == [1000] * 4
    assert [(point.allocatable, point.used) for point in line(busy.pk, HOUR) if point.allocatable] == [
        (4000, 1500),
        (4000, None),
    ]
    assert [point[1:4] for point in line(history.FLEET, HOUR)] == [(14000, 4000, 1500)] * 7 + [(14000, 4000, None)]
