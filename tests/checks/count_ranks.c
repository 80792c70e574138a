/* Prints its number of ranks, and then its argument. Without WITH_MPI it always has one. */
#include <stdio.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

int main(int argc, char **argv)
{
    int ranks = 1;
#ifdef WITH_MPI
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Finalize();
#endif
    printf("%d %s\n", ranks, argv[argc - 1]);
    return 0;
}
