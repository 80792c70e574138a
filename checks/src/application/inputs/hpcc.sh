# Usage: hpcc.sh RANKS MIB_PER_RANK
# Writes hpccinf.txt: one HPL problem of that memory, on the squarest grid of the ranks.
set -eu
block=64
order=$(awk "BEGIN { print int(sqrt($1 * $2 * 1048576 / 8) / $block) * $block }")
rows=$(awk "BEGIN { for (p = int(sqrt($1)); $1 % p; p--); print p }")

# hpcc reads the first word of each line, by the line's number.
cat >hpccinf.txt <<END
HPL and STREAM
for mitigauge
unused    file name
8         device: hpccoutf.txt
1         problems
$order    order
1         block sizes
$block    block size
0         ranks by row
1         grids
$rows     rows
$(($1 / rows)) columns
16.0      limit of the scaled residual
1         panel factorisations
2         right-looking
1         smallest panels
4         columns
1         divisions
2         parts
1         recursive factorisations
1         Crout
1         broadcasts
1         modified ring
1         depths
1         look-ahead
2         mixed swapping
64        its threshold
0         L transposed
0         U transposed
1         equilibration
8         alignment
PTRANS
0         more orders
0         none
0         more block sizes
0         none
END
