# shellcheck shell=bash disable=SC2154,SC2086
# Read by a check's job script in place of its launch line, whose parts are in $mitigauge_launcher
# and $mitigauge_program. launch_runs.py holds the clock, at the other end of the two pipes.

mitigauge_report() {
    { echo "$1"; times; } >"$MITIGAUGE_TELL"
    IFS= read -r mitigauge_next <"$MITIGAUGE_ASK"
}

# A configuration's modules and variables come after the check's own. See launch_process.py.
if [ -n "${MITIGAUGE_FOUND-}" ]; then
    mitigauge_was=$(declare -p $MITIGAUGE_WATCHED 2>/dev/null || true)
    eval "$MITIGAUGE_CHANGES" >&2 || exit
    mitigauge_is=$(declare -p $MITIGAUGE_WATCHED 2>/dev/null || true)
    {
        if [ "$mitigauge_is" = "$mitigauge_was" ]; then echo same; else echo other; fi
        echo "${LOADEDMODULES-}"
        eval "type -P $mitigauge_executable" 2>/dev/null || echo
    } >"$MITIGAUGE_FOUND"
fi
mitigauge_line="$mitigauge_launcher ${MITIGAUGE_BEFORE_PROGRAM-} $mitigauge_program"

mitigauge_report 0
# In a subshell, a cd or an assignment cannot change the next run.
while [ "$mitigauge_next" = more ]; do
    (eval "$mitigauge_line")
    mitigauge_report $?
done
# The last run leaves the shell as postrun_cmds expect it.
eval "$mitigauge_line"
mitigauge_report $?
