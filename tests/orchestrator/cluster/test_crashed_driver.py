import pytest

from uqsweep.orchestrator.cli import sweep as command
from uqsweep.orchestrator.sweep.run import Sweep


def test_a_driver_that_crashed_is_not_followed_by_an_answer(
    pictures, tmp_path, monkeypatch, capsys
):
    def crash_as_on_a_cluster(settings, out, where):
        with pytest.raises(ZeroDivisionError):
            Sweep.plan(settings, out).execute()
        return 1

    monkeypatch.setattr(Sweep, "_work", lambda *_: 1 / 0)
    monkeypatch.setattr(command, "_sweep_here", crash_as_on_a_cluster)
    flags = {"data": str(pictures), "preset": "smoke", "methods": "sgd"}
    where = command.Where(local=True)
    assert command.sweep_command(flags, [], None, tmp_path / "run", where, dry_run=False) == 1
    assert (tmp_path / "run" / "run.json").exists()
    printed = capsys.readouterr().out
    assert "ended early" in printed
    assert "report.html" not in printed
