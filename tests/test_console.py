import time

from toolbox import console


def test_a_long_stage_prints_lines_where_there_is_no_terminal(monkeypatch, capsys):
    assert list(console.track(range(3), "Quick", 3)) == [0, 1, 2]
    monkeypatch.setattr(console, "_FIRST_LINE_SECONDS", 0.01)
    shown, deadline = "", time.monotonic() + 20
    monkeypatch.setattr(console, "_LINE_SECONDS", 0.01)
    with console.working("Slow", 2000) as update:
        update(advance=1000)
        while "Slow... 1,000 of 2,000" not in shown and time.monotonic() < deadline:
            time.sleep(0.01)
            shown += capsys.readouterr().out
    assert "Slow... 1,000 of 2,000" in shown
    assert "Quick" not in shown
