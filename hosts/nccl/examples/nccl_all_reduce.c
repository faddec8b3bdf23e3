/* A plain NCCL program: one thread sums a vector across two ranks.
 *
 * It makes no CUDA call, so it needs an adaptor whose buffers are ordinary memory, such as shm.
 */

#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>

enum { RANKS = 2, COUNT = 3 };

static void check(ncclResult_t result) {
    if (result != ncclSuccess) {
        fprintf(stderr, "error: %s\n", ncclGetErrorString(result));
        exit(1);
    }
}

int main(void) {
    float values[RANKS][COUNT] = {{1, 10, 100}, {2, 20, 200}};
    ncclComm_t comms[RANKS];
    check(ncclCommInitAll(comms, RANKS, NULL));

    check(ncclGroupStart());
    for (int rank = 0; rank < RANKS; rank++) {
        float *own = values[rank];
        check(ncclAllReduce(own, own, COUNT, ncclFloat, ncclSum, comms[rank], NULL));
    }
    check(ncclGroupEnd());

    for (int rank = 0; rank < RANKS; rank++) {
        printf("rank %d: %g %g %g\n", rank, values[rank][0], values[rank][1], values[rank][2]);
        check(ncclCommDestroy(comms[rank]));
    }
    return 0;
}
