import datetime as dt
import zoneinfo

import numpy as np
import pytest

from streamcm.errors import RowError
from streamcm.values import times


@pytest.mark.parametrize(
    ("number", "unit", "expected"),
    [
        (20260302, None, "2026-03-02T00:00:00Z"),
        (2026030209, "ymd", "2026-03-02T09:00:00Z"),
        (2026030209, "s", "2034-03-15T10:10:09Z"),
        (2026130209, None, "2034-03-16T13:56:49Z"),
        (202603020914, None, "2026-03-02T09:14:00Z"),
        (20260302091407, None, "2026-03-02T09:14:07Z"),
        (20260302091407250, None, "2026-03-02T09:14:07.250000Z"),
        (2026030209140725, "ymd", "2026-03-02T09:14:07.250000Z"),
        (1701011230123, None, "2023-11-26T15:07:10.123000Z"),
        (19991231, "ymd", "1999-12-31T00:00:00Z"),
        (46083.375, "excel", "2026-03-02T09:00:00Z"),
    ],
)
def test_a_number_is_the_same_time_alone_in_a_block_and_as_text(number, unit, expected):
    for value in (number, str(number)):
        assert times.iso(times.instant(value, "time", unit)) == expected
        assert set(map(times.iso, times.instants([value] * 60, "time", unit))) == {expected}


@pytest.mark.parametrize(
    ("number", "units"),
    [
        (2026030209, ["s", "ymd"]),
        (2026030209140725, ["us", "ymd"]),
        (46083.375, ["excel"]),
        (19991231, ["ymd"]),
        (900000000, ["s"]),
    ]
    + [(number, []) for number in (0, 7, 2026, 202603, 20260230, 20260302.5)],
)
def test_a_refusal_offers_only_units_that_give_a_likely_time(number, units):
    with pytest.raises(RowError) as caught:
        times.instant(number, "time")
    assert [unit for unit in times.UNITS if f'"{unit}"' in str(caught.value)] == units


@pytest.mark.parametrize("tz", ["Europe/Amsterdam", "America/Santiago", "Australia/Lord_Howe"])
def test_local_times_are_those_of_zoneinfo_through_both_changes_of_the_clocks(tz):
    clocks = np.arange("2026-01-01", "2027-01-01", 29, "M8[m]")
    zone = zoneinfo.ZoneInfo(tz)
    expected = [clock.replace(tzinfo=zone).timestamp() * 10**6 for clock in clocks.tolist()]
    assert times.instants(clocks, "time", tz=tz).tolist() == expected


def test_the_hour_that_comes_twice_is_the_first_and_a_zone_of_its_own_wins():
    first = times.instant(dt.datetime(2026, 10, 25, 0, 30), "time")
    assert times.instant("2026-10-25 02:30", "time", tz="Europe/Amsterdam") == first
    assert times.instant("2026-10-25 00:30Z", "time", tz="Europe/Amsterdam") == first
