/* Times one MPI collective on f32 as `cclkit bench` does, and prints "BYTES MICROSECONDS" for
 * each round.
 *
 *     mpi_sweep COLLECTIVE IN_PLACE ROUNDS BYTES CALLS
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const NAMES[] = {"all_reduce", "broadcast",      "reduce",
                                    "all_gather", "reduce_scatter", "all_to_all"};
enum { ALL_REDUCE, BROADCAST, REDUCE, ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL, KINDS };

static void call(int kind, const void *send, float *recv, int count, int share) {
    MPI_Comm all = MPI_COMM_WORLD;
    switch (kind) {
    case ALL_REDUCE: MPI_Allreduce(send, recv, count, MPI_FLOAT, MPI_SUM, all); break;
    case BROADCAST: MPI_Bcast(recv, count, MPI_FLOAT, 0, all); break;
    case REDUCE: MPI_Reduce(send, recv, count, MPI_FLOAT, MPI_SUM, 0, all); break;
    case ALL_GATHER: MPI_Allgather(send, share, MPI_FLOAT, recv, share, MPI_FLOAT, all); break;
    case REDUCE_SCATTER: MPI_Reduce_scatter_block(send, recv, share, MPI_FLOAT, MPI_SUM, all); break;
    case ALL_TO_ALL: MPI_Alltoall(send, share, MPI_FLOAT, recv, share, MPI_FLOAT, all); break;
    }
}

static float *filled(size_t bytes) {
    float *values = NULL;
    if (posix_memalign((void **)&values, 4096, bytes) != 0) MPI_Abort(MPI_COMM_WORLD, 2);
    for (size_t index = 0; index < bytes / sizeof(float); index++) values[index] = 1;
    return values;
}

int main(int argc, char **argv) {
    int rank, ranks, kind = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    while (argc > 1 && kind < KINDS && strcmp(argv[1], NAMES[kind]) != 0) kind++;
    if (argc != 6 || kind == KINDS) MPI_Abort(MPI_COMM_WORLD, 2);

    int bytes = atoi(argv[4]), calls = atoi(argv[5]), count = bytes / (int)sizeof(float);
    float *input = filled(bytes), *output = filled(bytes);
    const void *send = atoi(argv[2]) ? MPI_IN_PLACE : input;
    for (int round = 0; round < atoi(argv[3]); round++) {
        for (int done = 0; done <= calls / 10; done++) call(kind, send, output, count, count / ranks);
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime(), sum;
        for (int done = 0; done < calls; done++) call(kind, send, output, count, count / ranks);
        double micros = (MPI_Wtime() - start) * 1e6 / calls;
        MPI_Allreduce(&micros, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        if (rank == 0) printf("%d %g\n", bytes, sum / ranks);
    }
    free(input);
    free(output);
    return MPI_Finalize();
}
