/* MPI's own collectives. Its broadcast is always in place. */
#include "library.h"

void join(struct buffers *buffers, size_t bytes) {}

void call(enum kind kind, const float *input, float *recv, int count) {
    const void *send = input == recv ? MPI_IN_PLACE : input;
    MPI_Comm all = MPI_COMM_WORLD;
    int share = count / ranks;
    switch (kind) {
    case BROADCAST: MPI_Bcast(recv, count, MPI_FLOAT, 0, all); break;
    case REDUCE: MPI_Reduce(send, recv, count, MPI_FLOAT, MPI_SUM, 0, all); break;
    case ALL_GATHER: MPI_Allgather(send, share, MPI_FLOAT, recv, share, MPI_FLOAT, all); break;
    case REDUCE_SCATTER: MPI_Reduce_scatter_block(send, recv, share, MPI_FLOAT, MPI_SUM, all); break;
    case ALL_TO_ALL: MPI_Alltoall(send, share, MPI_FLOAT, recv, share, MPI_FLOAT, all); break;
    default: MPI_Allreduce(send, recv, count, MPI_FLOAT, MPI_SUM, all);
    }
}
