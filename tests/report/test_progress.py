from mitigauge.report.terminal.progress import Progress


def test_a_log_gets_a_line_for_new_work_but_not_for_a_count_or_for_waiting(capsys):
    progress = Progress(may_redraw=False)
    progress.show({"blur": ["n1"]}, "3 trials so far")
    progress.show({"blur": ["n1"]}, "9 trials so far")
    progress.show({None: ["n1", "n2"]})
    progress.show({"mnist": ["n1"], None: ["n2"]})
    lines = [line.partition("] ")[2] for line in capsys.readouterr().err.splitlines()]
    assert lines == ["n1: blur, 3 trials so far", "n1: mnist; n2: waiting"]
