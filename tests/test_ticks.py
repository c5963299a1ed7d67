from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from potatoq_sa.model.crontab import crontab
from potatoq_sa.model.exceptions import ConfigurationError
from potatoq_sa.model.ticks import Recurrence, recurrence

MINUTE = timedelta(minutes=1)


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def ticks(schedule, start, count, zone="UTC"):
    rule, moment = recurrence(schedule, zone), utc(start)
    return [f"{(moment := rule.after(moment)):%Y-%m-%d %H:%M}" for _ in range(count)]


@pytest.mark.parametrize("schedule", ["30 2 * * *", crontab(30, 2)])
def test_a_daily_tick_fires_once_when_the_hour_repeats(schedule):
    assert ticks(schedule, "2026-10-24 12:00", 2, "Europe/Berlin") == ["2026-10-25 00:30", "2026-10-26 01:30"]


def test_ticks_in_a_skipped_hour_fire_once_when_the_gap_ends():
    zone = "America/New_York"
    assert ticks("30 2 * * *", "2026-03-07 12:00", 2, zone) == ["2026-03-08 07:00", "2026-03-09 06:30"]
    assert ticks("*/20 2 * * *", "2026-03-07 12:00", 2, zone) == ["2026-03-08 07:00", "2026-03-09 06:00"]


def test_the_next_tick_is_never_in_the_past_during_the_repeated_hour():
    assert ticks("30 2 * * *", "2026-10-25 01:10", 1, "Europe/Berlin") == ["2026-10-26 01:30"]


@pytest.mark.parametrize("start", ["2026-10-24 22:00", "2026-03-28 22:00"])
def test_an_hourly_schedule_keeps_its_pace_when_the_clocks_change(start):
    assert ticks("15,45 * * * *", start, 12, "Europe/Berlin") == ticks("15,45 * * * *", start, 12)


@pytest.mark.parametrize(
    ("zone", "start"),
    [
        ("Europe/Berlin", "2026-10-24"),
        ("America/New_York", "2026-03-07"),
        ("Australia/Lord_Howe", "2026-04-03"),
        ("Australia/Lord_Howe", "2026-10-02"),
        ("America/Santiago", "2026-04-04"),
        ("America/Santiago", "2026-09-05"),
        ("Pacific/Apia", "2011-12-29"),
    ],
)
@settings(derandomize=True, database=None, deadline=None, max_examples=15)
@given(
    minutes=st.sets(st.sampled_from([0, 15, 30, 59]), min_size=1),
    hours=st.sets(st.sampled_from([0, 1, 2, 3, 23]), min_size=1) | st.just(set(range(24))),
    offset=st.integers(0, 2 * 86400),
)
def test_ticks_match_watching_the_clock_minute_by_minute(zone, start, minutes, hours, offset):
    def reading(moment):
        return moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None)

    expected, highest = [], reading(utc(start))
    for moment in (utc(start) + MINUTE * n for n in range(1, 4 * 1440)):
        passed = [highest + MINUTE * (n + 1) for n in range((reading(moment) - highest) // MINUTE)]
        highest = max(highest, reading(moment))
        watched = [reading(moment)] if len(hours) == 24 else passed
        if any(wall.minute in minutes and wall.hour in hours for wall in watched):
            expected.append(moment)

    rule = recurrence(crontab(minutes, hours), zone)
    assert [rule.after(tick) for tick in expected[:-1]] == expected[1:]
    now = utc(start) + timedelta(seconds=offset)
    assert rule.after(now) == min(tick for tick in expected if tick > now)
    assert rule.latest(expected[0], now) == max((t for t in expected if t <= now), default=expected[0])


def test_a_crontab_needs_both_day_fields_and_a_cron_string_either():
    first_mondays = crontab(0, 0, day_of_month=1, day_of_week="monday")
    assert ticks(first_mondays, "2027-01-02", 3) == [
        "2027-02-01 00:00",
        "2027-03-01 00:00",
        "2027-11-01 00:00",
    ]
    assert ticks("0 0 1 * mon", "2027-03-28", 3) == [
        "2027-03-29 00:00",
        "2027-04-01 00:00",
        "2027-04-05 00:00",
    ]
    assert ticks(crontab(0, 0, "mon", 29, "feb"), "2073-01-01", 1) == ["2112-02-29 00:00"]


@pytest.mark.parametrize(
    ("fields", "expression"),
    [
        ({}, "* * * * *"),
        ({"hour": "22-2"}, "* 0,1,2,22,23 * * *"),
        ({"hour": "21-4/3"}, "* 0,3,21 * * *"),
        ({"day_of_week": "fri-mon"}, "* * * * 0,1,5,6"),
        ({"day_of_week": ["Monday", "tues", 3]}, "* * * * 1-3"),
        ({"day_of_week": 7}, "* * * * 0"),
        ({"day_of_week": "5-7"}, "* * * * 0,5,6"),
        ({"day_of_week": "*/2"}, "* * * * 0,2,4,6"),
        ({"minute": "*/20, 5"}, "0,5,20,40 * * * *"),
        ({"minute": {45, 15}, "hour": range(24)}, "15,45 * * * *"),
        ({"day_of_month": "*/10"}, "* * 1,11,21,31 * *"),
        ({"day_of_month": "30-2", "month_of_year": "nov-feb"}, "* * 1,2,30,31 1,2,11,12 *"),
        ({"month_of_year": "2/6"}, "* * * 2,8 *"),
    ],
)
def test_crontab_fields_have_celerys_meaning(fields, expression):
    assert crontab(**fields).expression == expression


def test_a_crontabs_own_zone_wins():
    assert ticks(crontab(0, 9, tz=ZoneInfo("Asia/Tokyo")), "2027-01-01", 1, "Europe/Berlin") == [
        "2027-01-02 00:00"
    ]
    assert ticks(crontab(0, 9, tz=UTC), "2027-01-01", 1, "Europe/Berlin") == ["2027-01-01 09:00"]


def test_an_interval_counts_elapsed_time_from_the_previous_tick():
    before_the_change = datetime(2026, 10, 24, 12, tzinfo=ZoneInfo("Europe/Berlin"))
    assert recurrence(timedelta(days=1), "Europe/Berlin").after(before_the_change) == utc("2026-10-25 10:00")
    assert recurrence(0.1).latest(utc("2026-01-01"), utc("2027-01-01 00:00:00.25")) == utc(
        "2027-01-01 00:00:00.2"
    )
    assert recurrence(60).latest(utc("2027-01-01"), utc("2026-01-01")) == utc("2027-01-01")


def test_years_of_missed_ticks_are_not_walked():
    steps = []

    class Counting(Recurrence, frozen=True):
        def after(self, moment):
            steps.append(moment)
            return super().after(moment)

    rule = Counting(cron="* * * * *", timezone="Europe/Berlin")
    assert rule.latest(utc("2017-01-01"), utc("2027-01-04 10:00:59")) == utc("2027-01-04 10:00")
    assert len(steps) < 60


@pytest.mark.parametrize(
    ("schedule", "description"),
    [
        (1, "every second"),
        (0.5, "every 0.5 seconds"),
        (timedelta(minutes=90), "every 90 minutes"),
        (timedelta(weeks=1), "every 7 days"),
        ("@daily", "0 0 * * * (Asia/Tokyo)"),
        (" 0  9 * * MON ", "0 9 * * mon (Asia/Tokyo)"),
        (crontab(0, 9, "mon", "1-7"), "0 9 1-7 * 1 (Asia/Tokyo, both day fields)"),
    ],
)
def test_a_recurrence_can_be_stored_and_described(schedule, description):
    rule = recurrence(schedule, "Asia/Tokyo")
    assert msgspec.json.decode(msgspec.json.encode(rule), type=Recurrence) == rule
    assert rule.describe() == description


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("* * * *", "five fields"),
        ("* * * * * *", "five fields"),
        ("60 * * * *", "Bad minute"),
        ("0 22-2 * * *", "ranges that ascend"),
        ("0 0 30 2 *", "never fire"),
        (crontab(day_of_month=31, month_of_year="apr"), "never fire"),
        (crontab(day_of_month=30, month_of_year=2, day_of_week=1), "never fire"),
        (crontab(tz="Mars/Olympus"), "IANA name"),
        *[(seconds, "between a millisecond") for seconds in (0, -1, float("nan"), 1e300, timedelta())],
        *[(other, "is not a schedule") for other in (None, True, [1])],
    ],
)
def test_a_bad_schedule_is_refused_with_the_fix(schedule, message):
    with pytest.raises(ConfigurationError, match=message):
        recurrence(schedule)


@pytest.mark.parametrize("zone", ["", "Europe", "../zone", "a\0", 2, timezone(timedelta(hours=2))])
def test_a_bad_zone_is_refused(zone):
    with pytest.raises(ConfigurationError, match="IANA name"):
        recurrence(60, zone)


@pytest.mark.parametrize(
    "value", [24, -1, 1.5, True, None, "", [], "*/0", "1-", "1,,2", "mon", b"1", range(10**9)]
)
def test_a_bad_crontab_field_is_refused_by_name(value):
    with pytest.raises(ConfigurationError, match="crontab's hour"):
        crontab(hour=value)
