/* Times one collective of a library as `cclkit bench` does, and checks its result. It prints
 * "BYTES MICROSECONDS" for each round.
 *
 *     mpiexec PROGRAM COLLECTIVE IN_PLACE ROUNDS BYTES CALLS
 */
#include "library.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const NAMES[] = {"all_reduce", "broadcast",      "reduce",
                                    "all_gather", "reduce_scatter", "all_to_all"};
int rank, ranks;

void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "rank %d: %s failed\n", rank, what);
    MPI_Abort(MPI_COMM_WORLD, 2);
}

static float input_of(int owner, int index) { return 1 + owner + ranks * (index % 61); }

static float sum_at(int index) {
    return ranks * (input_of(0, index) + input_of(ranks - 1, index)) / 2;
}

static float expected(enum kind kind, int index, int share) {
    switch (kind) {
    case BROADCAST: return input_of(0, index);
    case ALL_GATHER: return input_of(index / share, index % share);
    case REDUCE_SCATTER: return sum_at(rank * share + index);
    case ALL_TO_ALL: return input_of(index / share, rank * share + index % share);
    default: return sum_at(index);
    }
}

static void fill(struct buffers buffers, int count) {
    for (int index = 0; index < count; index++)
        buffers.input[index] = buffers.output[index] = input_of(rank, index);
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    enum kind kind = ALL_REDUCE;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    while (argc > 1 && kind < KINDS && strcmp(argv[1], NAMES[kind]) != 0) kind++;
    require(argc == 6 && kind < KINDS, "reading the arguments");

    int bytes = atoi(argv[4]), calls = atoi(argv[5]), count = bytes / (int)sizeof(float);
    struct buffers buffers = {aligned_alloc(4096, bytes), aligned_alloc(4096, bytes)};
    require(buffers.input && buffers.output, "allocating");
    join(&buffers, bytes);
    const float *send = atoi(argv[2]) ? buffers.output : buffers.input;

    fill(buffers, count);
    for (int round = 0; round < atoi(argv[3]); round++) {
        for (int done = 0; done <= calls / 10; done++) call(kind, send, buffers.output, count);
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime(), sum;
        for (int done = 0; done < calls; done++) call(kind, send, buffers.output, count);
        double micros = (MPI_Wtime() - start) * 1e6 / calls;
        MPI_Allreduce(&micros, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        if (rank == 0) printf("%d %g\n", bytes, sum / ranks);
    }

    fill(buffers, count);
    call(kind, send, buffers.output, count);
    int written = kind == REDUCE_SCATTER ? count / ranks : kind == REDUCE && rank ? 0 : count;
    for (int index = 0; index < written; index++)
        require(buffers.output[index] == expected(kind, index, count / ranks), "the result's check");
    return MPI_Finalize();
}
