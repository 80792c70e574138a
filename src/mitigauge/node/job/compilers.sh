# shellcheck shell=bash
# Read before a build, with a folder as its argument. From then on, each call of a compiler also
# gets the flags in MITIGAUGE_COMPILER_FLAGS. CFLAGS would not do: some builds ignore it, and others
# drop their own -O2 for it.
mkdir -p "$1" || return
for mitigauge_name in cc gcc c++ g++ f95 gfortran; do
    if mitigauge_real=$(type -P "$mitigauge_name"); then
        printf '#!/bin/bash\nexec %q "$@" %s\n' "$mitigauge_real" "$MITIGAUGE_COMPILER_FLAGS" \
            >"$1/$mitigauge_name" && chmod +x "$1/$mitigauge_name" || return
    fi
done
PATH=$1:$PATH
