import pyarrow as pa

from streamcm.alarms.verdict import Verdict


def test_a_notebook_shows_a_verdict_in_words_and_a_users_text_as_text():
    none = pa.table({})
    verdict = Verdict("insufficient", "Too few frauds.", none, none, ("<b>v1 has no labels.",))
    assert repr(verdict) == "insufficient: Too few frauds.\n  <b>v1 has no labels."
    assert "<b>insufficient: Too few frauds.</b>" in verdict._repr_html_()
    assert "&lt;b&gt;v1 has no labels.</li>" in verdict._repr_html_()
