# Usage: water.sh GMX RANKS ATOMS_PER_RANK
# Writes water.tpr: a cube of whole copies of the box of 216 molecules that comes with GROMACS.
set -eu
here=$(dirname "$0")
edge=$(awk "BEGIN { n = int(($2 * $3 / 648) ^ (1 / 3) + 0.5); print (n < 2 ? 2 : n) * 1.86206 }")

cp "$here/water.top" water.top
"$1" -quiet -nobackup solvate -cs spc216.gro -box "$edge" -p water.top -o water.gro
"$1" -quiet -nobackup grompp -f "$here/water.mdp" -c water.gro -p water.top -o water.tpr
rm water.gro
