"""From a fall in a store, through Prometheus and Alertmanager, to a receiver."""

import json
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest
from receivers import days, receiver

from streamcm import Store, check, notify
from streamcm.alarms.bulletin import Bulletin
from streamcm.values import times

pytestmark = pytest.mark.integration
EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_rules_pass_their_tests():
    subprocess.run(
        ["promtool", "test", "rules", EXAMPLES / "prometheus-rules.test.yml"], check=True
    )


def until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return result


def fetch(url):
    with urllib.request.urlopen(url, timeout=30) as response:
        return response.read()


def test_a_fall_reaches_a_receiver(store, server, free_port, tmp_path):
    ours, prometheus, manager = (f"127.0.0.1:{free_port()}" for _ in range(3))

    def start(program, address, config, *options):
        path = tmp_path / f"{program}.yml"
        path.write_text(json.dumps(config))
        command = [program, f"--config.file={path}", f"--web.listen-address={address}", *options]
        server(command, f"http://{address}/-/ready", cwd=tmp_path)

    def query(expression):
        return json.loads(fetch(f"http://{prometheus}/api/v1/query?query={expression}"))["data"]

    store.write(days(0, 40, weak="<!channel>"))
    serve = ["serve", store.url, "--host", "127.0.0.1", "--port", ours.split(":")[1]]
    server([sys.executable, "-m", "streamcm", *serve], f"http://{ours}/metrics")
    with receiver() as hook:
        routing = {
            "route": {"receiver": "team", "group_by": ["id"], "group_wait": "0s"},
            "receivers": [{"name": "team", "webhook_configs": [{"url": f"http://{hook.address}"}]}],
        }
        options = "--cluster.listen-address=", f"--storage.path={tmp_path / 'manager'}"
        start("prometheus-alertmanager", manager, routing, *options)
        scraping = {
            "global": {"scrape_interval": "3s", "evaluation_interval": "1s"},
            "rule_files": [str(EXAMPLES / "prometheus-rules.yml")],
            "scrape_configs": [{"job_name": "fraud", "static_configs": [{"targets": [ours]}]}],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [manager]}]}]},
        }
        start("prometheus", prometheus, scraping, f"--storage.tsdb.path={tmp_path / 'series'}")
        (verdict,) = until(lambda: query("streamcm_verdict==1")["result"])
        assert (verdict["metric"]["status"], hook.messages) == ("ok", [])

        store.write(days(40, 43, fallen=range(40, 43), weak="<!channel>"))
        until(lambda: len(hook.messages) >= 4)
    alerts = [alert for message in hook.messages for alert in message["alerts"]]
    assert {(a["status"], a["labels"]["alertname"], a["labels"]["metric"]) for a in alerts} == {
        ("firing", "StreamcmAlarm", metric) for metric in ("recall", "precision")
    }
    whole = min(
        alert["annotations"]["summary"] for alert in alerts if alert["labels"]["metric"] == "recall"
    )
    assert whole.startswith("Recall of model v7 has fallen")
    assert "where country is ‹!channel>" in whole
    assert "<!channel>" not in str(hook.messages)
    subprocess.run(
        ["promtool", "check", "metrics"], input=fetch(f"http://{ours}/metrics"), check=True
    )


def test_a_store_on_s3_keeps_what_was_told_and_the_verdict(s3):
    store = Store("s3://bucket/fraud.cm", **s3.options())
    store.write(days(0, 43, fallen=range(40, 43)))
    bulletin = Bulletin.of(check(store), ["country"], times.now())
    with receiver() as hook:
        for _ in range(2):
            list(notify.tell(store, bulletin, notify.addresses([f"json://{hook.address}"]), {}))
            bulletin.publish(store.backend)
            store.compact()
    assert len(hook.messages) == 4
    assert Bulletin.published(store.backend).entries == bulletin.entries
    assert len(store.backend.list("notes")) == 3  # the salt, the address and the verdict
