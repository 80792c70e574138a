# shellcheck shell=bash disable=SC2154
# Read by a check's job script in place of its launch line, which is in $mitigauge_line.
# launch_runs.py holds the clock, at the other end of the two pipes.

mitigauge_report() {
    { echo "$1"; times; } >"$MITIGAUGE_TELL"
    IFS= read -r mitigauge_next <"$MITIGAUGE_ASK"
}

mitigauge_report 0
# In a subshell, a cd or an assignment cannot change the next run.
while [ "$mitigauge_next" = more ]; do
    (eval "$mitigauge_line")
    mitigauge_report $?
done
# The last run leaves the shell as postrun_cmds expect it.
eval "$mitigauge_line"
mitigauge_report $?
