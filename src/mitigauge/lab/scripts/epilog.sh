#!/bin/sh
# A real cluster's Epilog cleans up after each job, and the node is COMPLETING until it ends.
exec /bin/sleep 2
