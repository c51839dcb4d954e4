"""Each refusal's way out is followed as a user would, and ends in the right counts."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

INGEST = "ingest s.cm a.csv --time ts --true y --score score --threshold 0.5"
# One row of each outcome, and a second true negative.
GOOD = {
    "ts": [f"2026-03-02 09:0{minute}:07" for minute in range(5)],
    "y": [1, 1, 0, 0, 0],
    "score": [0.9, 0.2, 0.7, 0.1, 0.3],
}
RIGHT = {"window_start": "2026-03-02T00:00:00Z", "n": 5, "tp": 1, "fn": 1, "fp": 1, "tn": 2}


def write(*more_lines, **changes):
    columns = GOOD | changes
    rows = (",".join(map(str, row)) for row in zip(*columns.values(), strict=True))
    Path("a.csv").write_text("\n".join([",".join(columns), *rows, *more_lines]) + "\n")


def advised(message, flag, **blanks):
    """The last such flag in a message with its value, as a shell would pass them on."""
    value = re.findall(rf"""{flag} ((?:"(?:[^"\\]|\\.)*"|'!')+|[^\s,]+)""", message)[-1]
    value = subprocess.run(
        ["sh", "-c", f"printf %s {value}"], capture_output=True, text=True
    ).stdout
    for blank, filling in blanks.items():
        value = value.replace(blank, filling)
    return f"{flag} {shlex.quote(value)}"


def figures(run, *more):
    (row,) = json.loads(run("metrics s.cm --every 1d --format json").stdout)
    return {name: row[name] for name in (*RIGHT, *more)}


@pytest.mark.parametrize(
    ("changes", "flag", "blanks"),
    [
        ({"ts": [2026030209] * 5}, "--time-unit", {}),
        ({"ts": [46083.38] * 5}, "--time-unit", {}),
        ({"ts": ["03/02/2026"] * 5}, "--date-order", {}),
        ({"ts": ["02032026"] * 5}, "--sql", {"FORMAT": "%d%m%Y"}),
        ({"ts": ["2026-061"] * 5}, "--sql", {"FORMAT": "%Y-%j"}),
        ({"ts": range(5)}, "--sql", {"START": "2026-03-02"}),
        ({"ts": [2026] * 5, "Month": [3] * 5, "Day": [2] * 5}, "--sql", {}),
        ({"score": [90, 20, 70, 10, 30]}, "--sql", {}),
        ({"y": [1, 1, 0, "clean", 0]}, "--sql", {"?": "0"}),
        ({"y": [1, 2, 0, 0, 0]}, "--sql", {"?": "1"}),
        ({"y": [1, "it's $HOME `bad`!", 0, 0, 0]}, "--sql", {"?": "1"}),
        ({"y": [-1, -1, 1, 1, 1]}, "--sql", {"'-1' THEN '?'": "'-1' THEN '1'", "?": "0"}),
        (
            {"y": ["bad", "bad", "ok", "ok", "ok"]},
            "--sql",
            {"d' THEN '?'": "d' THEN '1'", "?": "0"},
        ),
    ],
)
def test_a_column_that_needs_an_answer(run, changes, flag, blanks):
    write(**changes)
    run(f"{INGEST} {advised(run(INGEST, 2).stderr, flag, **blanks)}")
    assert figures(run) == RIGHT


@pytest.mark.parametrize(
    "lines",
    [
        ["2026-03-02,0,"],
        ["2026-03-02,0,NaN"],
        ["2026-03-02,0,#DIV/0!"],
        ["Total,,0.5"],
        ["TRAILER,5", "END"],
        ["2026-03-02,0,", "NULL,0,0.1", "END"],
        ["END", "2026-03-02,0,n/a"],
    ],
)
def test_rows_that_are_no_payments_are_left_out_one_kind_after_another(run, lines):
    write(*lines)
    line = INGEST
    for _ in range(len(lines) - lines.count("TRAILER,5")):
        line = f"{INGEST} {advised(run(line, 2).stderr, '--sql')}"
    run(line)
    assert figures(run) == RIGHT


def test_a_placeholder_among_epochs_is_left_out(run):
    write("0,0,0.1", ts=[1772442007] * 5)
    run(f"{INGEST} {advised(run(INGEST, 2).stderr, '--sql')}")
    assert figures(run) == RIGHT


def test_text_labels_for_a_new_store(run):
    write(y=["bad", "bad", "ok", "ok", "ok"])
    assert "give these as --labels and --pos-label" in run(INGEST, 2).stderr
    run(f"{INGEST} --labels ok,bad --pos-label bad")
    assert figures(run) == RIGHT


def test_edges_for_scores_of_another_range(run):
    write(score=[900, 200, 700, 100, 300])
    line = INGEST.replace("0.5", "500")
    run(f"{line} {advised(run(line, 2).stderr, '--edges')}")
    assert figures(run) == RIGHT
    assert (
        run("matrix s.cm --threshold 800 --format csv").stdout
        != run("matrix s.cm --format csv").stdout
    )


@pytest.mark.parametrize("yen", ["JPY 15000", '"¥15,000.00"'])
def test_a_second_currency_is_converted(run, yen):
    write(amount=["$100.50", yen, "$5", "$5", "$5"])
    line = f"{INGEST} --amount amount"
    run(f"{line} {advised(run(line, 2).stderr, '--sql', RATE='0.01')}")
    money = {"money_caught": 100.5, "money_missed": 150}
    assert figures(run, *money) == RIGHT | money


@pytest.mark.parametrize(
    "amounts",
    [
        ["$100.50", "JPY 15000", "€5", "$5", "($5)"],
        ["100,50 €", "15.000,00 JPY", "5,00 kr", "5,00 €", "-5,00 €"],
        ["$100.50", "CA$15000", "A$5", "$5", "(CA$5)"],
    ],
)
def test_each_further_currency_is_converted_in_its_turn(run, amounts):
    write(y=[1, 1, 1, 0, 1], amount=[f'"{amount}"' for amount in amounts])
    line = base = f"{INGEST} --amount amount"
    for rate in ("0.01", "2"):
        line = f"{base} {advised(run(line, 2).stderr, '--sql', RATE=rate)}"
    run(line)
    counted = figures(run, "money_caught", "money_missed")
    assert (counted["money_caught"], counted["money_missed"]) == (100.5 + 5 * 2, 15000 * 0.01)


def test_a_row_whose_amount_is_a_spreadsheets_error_still_counts(run):
    write(amount=["100.50", "#REF!", 5, 5, 5])
    line = f"{INGEST} --amount amount"
    run(f"{line} {advised(run(line, 2).stderr, '--sql')}")
    money = {"money_caught": 100.5, "money_missed": 0}
    assert figures(run, *money) == RIGHT | money


def test_a_label_that_is_mapped_to_nothing_is_then_left_out(run):
    write(y=[""] * 5, id="abcde")
    run(f"{INGEST} --id id")
    Path("b.csv").write_text("id,y\na,1\nb,1\nc,0\nd,0\ne,0\na,pending\n")
    line = base = "label s.cm b.csv --id id --true y"
    for _ in range(2):
        line = f"{base} {advised(run(line, 2).stderr, '--sql', **{'?': ''})}"
    run(line)
    assert figures(run) == RIGHT


def test_rows_with_no_id_are_left_out(run):
    write(r"2026-03-02,0,0.1,\N", **{"Charge ID": ["007", "7", "a", "b", "c"]})
    line = f"{INGEST} --id 'Charge ID'"
    run(f"{line} {advised(run(line, 2).stderr, '--sql')}")
    assert figures(run) == RIGHT


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("--presume 0", "--presume needs --matures"),
        ("--every 7h", "--every is '7h'"),
        ("--tz Mars", "--tz is 'Mars'"),
        ("--pos-label fraud", "--pos-label is 'fraud'"),
        ("--edges 1:0", "LOW:HIGH:STEP"),
        ("--encoding klingon", "--encoding is 'klingon'"),
        ("--sql 'DROP TABLE input'", "--sql has to be one SELECT"),
    ],
)
def test_a_command_names_its_flags_and_no_python_argument(run, more, cause):
    write()
    message = run(f"{INGEST} {more}", 2).stderr
    assert cause in message
    assert not re.search(r"`|\w_\w", message)
