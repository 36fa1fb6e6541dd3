/* Estimates pi: each rank integrates its own strips, and an allreduce adds them up. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    const int strips = 1000000;
    int rank, size;
    double own = 0, pi;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int strip = rank; strip < strips; strip += size) {
        double x = (strip + 0.5) / strips;
        own += 4 / (1 + x * x) / strips;
    }
    MPI_Allreduce(&own, &pi, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    printf("rank %d of %d on %s: pi = %.8f\n", rank, size, getenv("GANGWAY_EXECUTOR"), pi);
    MPI_Finalize();
    return 0;
}
