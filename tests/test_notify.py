import concurrent.futures
import itertools

import pytest
from apprise.plugins import pagerduty, slack
from receivers import days, receiver
from support import snapshot

from streamcm import notify
from streamcm.alarms.bulletin import Bulletin, Entry
from streamcm.values import times

PINGS = "<!channel> <@U1> @everyone [pay](http://127.0.0.1/) <b>"


@pytest.fixture
def hook():
    with receiver() as server:
        server.url = f"json://user:s3cret@{server.address}/t0ken"
        yield server


def titles(hook):
    """Those that have come since the last call."""
    messages, hook.messages = hook.messages, []
    return [message["title"].removesuffix(": fraud.cm") for message in messages]


def entry(id="a", level="alarm", ended=None, segment=None, message="Recall fell."):
    place = "v7", segment and "country", segment, None
    return Entry(id, level, "recall", "baseline", *place, message, ended, ended and "recovered")


@pytest.fixture
def tell(store, hook):
    """Passes on a verdict with these entries. Each call is a day later than the last."""
    store.write(days(0, 1))
    clock = itertools.count(1)

    def tell(*entries, url=None, status="ok", problems=(), read_at=None, **choices):
        bulletin = Bulletin(status, read_at or times.now(), next(clock), problems, entries)
        return list(notify.tell(store, bulletin, notify.addresses([url or hook.url]), choices))

    return tell


def test_a_start_a_rise_and_an_end_are_each_told_once(tell, hook):
    for state, title in (
        (entry(level="warning"), "Warning"),
        (entry(), "Warning rose to an alarm"),
        (entry(ended=5), "Alarm ended (recovered)"),
    ):
        tell(state)
        tell(state._replace(message="Recall fell further."))
        assert titles(hook) == [title]


def test_the_past_is_not_told_but_what_came_and_went_between_runs_is(tell, hook):
    tell(entry("old", ended=1))
    assert titles(hook) == []
    for _ in range(3):
        tell(entry("old", ended=1), entry("brief", ended=3))
    assert titles(hook) == ["Alarm came and went (recovered)"]


def test_an_alarm_whose_id_moves_is_the_same_and_one_that_vanishes_ends(tell, hook):
    tell(entry("a"), entry("b", segment="FR"))
    assert titles(hook) == ["Alarm", "Alarm"]
    tell(entry("moved"))
    assert titles(hook) == ["Alarm ended (no longer found)"]
    tell(entry("moved", ended=3), entry("next"))
    assert titles(hook) == ["Alarm ended (recovered)", "Alarm"]


def test_insufficient_data_is_told_and_lasts_as_long_as_its_problems(tell, hook):
    tell(status="insufficient", problems=["No labels."])
    tell(entry(), status="alarm", problems=["No labels."])
    assert titles(hook) == ["Insufficient data", "Alarm"]
    tell(entry(), status="alarm")
    assert titles(hook) == ["Insufficient data ended (no longer found)"]


def test_a_failure_is_reported_and_tried_again_even_if_the_alarm_has_ended(tell, hook):
    hook.status = 503
    assert tell(entry(), entry("b", segment="FR")) == [
        "Could not notify URL 1 (JSON): it answered 503. The next run tries again."
    ]
    hook.status = 200
    for _ in range(2):
        tell(entry(), entry("b", segment="FR", ended=2))
    assert titles(hook) == ["Alarm came and went (recovered)", "Alarm"]


def test_checks_of_other_segments_or_of_the_past_end_nothing(tell, hook):
    tell(entry())
    tell(where={"country": ["DE"]})
    tell(as_of="2026-01-01")
    assert titles(hook) == ["Alarm"]
    tell(baseline="2026-02-01")
    assert titles(hook) == ["Alarm ended (no longer found)"]


def test_runs_that_overlap_tell_once(tell, hook):
    alarms = [entry(name, segment=name) for name in "abc"]
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: tell(*alarms), range(6)))
    assert sorted(message["message"][-1] for message in hook.messages) == ["a", "b", "c"]


def test_a_slow_run_does_not_bring_back_what_a_later_one_has_ended(tell, hook):
    tell(entry())
    began = times.now()
    tell(entry(ended=2))
    tell(entry(), read_at=began)
    assert titles(hook) == ["Alarm", "Alarm ended (recovered)"]


def test_the_claim_of_a_killed_run_lapses(tell, hook, store, monkeypatch):
    left = {}
    hook.on_message = lambda: left.update(snapshot(store.url))
    tell(entry())
    store.backend.delete(*store.backend.list("notes"))
    for path, content in left.items():
        path.write_bytes(content)
    assert tell(entry()) == []
    later = times.now() + 180 * times.SECOND
    monkeypatch.setattr(times, "now", lambda: later)
    assert tell(entry()) == ["Notified URL 1 (JSON): Alarm, id a."]


@pytest.mark.parametrize("options", ["", "?blocks=yes", "?format=text"])
def test_slack_gets_no_mention_or_link(tell, hook, monkeypatch, options):
    monkeypatch.setattr(slack.NotifySlack, "webhook_url", f"http://{hook.address}")
    tell(entry(message=PINGS), url=f"slack://T1/B2/C3{options}", where={"country": [PINGS]})
    sent = str(*hook.messages)
    assert "channel" in sent
    assert not any(text in sent for text in ("<!", "<@", "@everyone", "]("))


def test_pagerduty_opens_one_incident_and_resolves_it(tell, hook, monkeypatch):
    for region in pagerduty.PAGERDUTY_API_LOOKUP:
        monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, region, f"http://{hook.address}")
    for state in (
        entry(level="warning"),
        entry("moved", message="x" * 2000),
        entry("moved", ended=3),
    ):
        tell(state, url="pagerduty://integration@apikey")
    warning, alarm, _ = hook.messages
    assert [each["event_action"] for each in hook.messages] == ["trigger", "trigger", "resolve"]
    assert len({each["dedup_key"] for each in hook.messages}) == 1
    assert (warning["payload"]["severity"], alarm["payload"]["severity"]) == ("warning", "critical")
    assert len(alarm["payload"]["summary"]) <= 1024


def test_mail_has_segment_values_as_text(tell):
    with receiver(mail=True) as server:
        url = f"mailto://{server.address}?from=cm@example.com&to=team@example.com&mode=insecure"
        tell(entry(message=PINGS), url=url, where={"country": ["FR\r\nBcc: x@example.com"]})
    (mail,) = server.messages
    assert mail["Subject"].startswith("Alarm: fraud.cm, country is FR")
    assert (mail["To"], mail["Bcc"]) == ("team@example.com", None)
    assert "channel" in (body := mail.get_body().get_content())
    assert "<b>" not in body


def test_the_command_tells_of_a_fall_with_its_cause_and_of_the_recovery(store, run, hook):
    check = f"check fraud.cm --notify {hook.url}"
    store.write(days(0, 40))
    run(check)
    assert hook.messages == []
    store.write(days(40, 43, fallen=range(40, 43)))
    run(check, 1)
    run("check fraud.cm", 1, env={"STREAMCM_NOTIFY": hook.url})
    (text,) = (x["message"] for x in hook.messages if "Recall of model v7 has" in x["message"])
    assert "Leading cause: recall fell from 80% to 20% where country is FR." in text
    assert titles(hook) == ["Alarm"] * 4
    store.write(days(43, 60))
    run(check), run(check)
    assert titles(hook) == ["Alarm ended (recovered)"] * 4


def test_one_failure_holds_up_no_other_url_and_no_secret_is_shown_or_stored(store, run, hook):
    store.write(days(0, 43, fallen=range(40, 43)))
    with receiver() as broken:
        broken.status = 500
        urls = f"json://user:s3cret@{broken.address}/t0ken,{hook.url}"
        result = run("check fraud.cm", 1, env={"STREAMCM_NOTIFY": urls})
    assert "Could not notify URL 1 (JSON): it answered 500" in result.stderr
    assert titles(hook) == ["Alarm"] * 4
    shown = [
        result.output,
        run("check fraud.cm --notify nothing://s3cret/t0ken", 2).stderr,
        run(f"check fraud.cm {hook.url}", 2).stderr,
        run("check --help", env={"STREAMCM_NOTIFY": urls}).output,
        *(f"{path}{content}" for path, content in snapshot(store.url).items()),
    ]
    assert not any(part in text for text in shown for part in ("s3cret", "t0ken", "127.0.0.1"))
