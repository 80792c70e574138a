# Runs its arguments with the first of the system's Pythons that is 3.6 or later.
# A minimal RHEL 8 has only platform-python. PATH is not searched, since root will run the result.
for python in /usr/bin/python3 /usr/libexec/platform-python /usr/local/bin/python3 \
    /usr/bin/python3.[6-9] /usr/bin/python3.[1-9][0-9]; do
    if "$python" -E -S -c 'import json, sys; sys.exit(sys.version_info < (3, 6))' 2> /dev/null; then
        exec "$python" "$@"
    fi
done
echo "It has no Python 3.6 or later in /usr/bin, /usr/libexec or /usr/local/bin. Install python3." >&2
exit 1
