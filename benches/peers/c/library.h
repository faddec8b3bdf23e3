/* What sweep.c needs of a library. MPI starts the ranks of each, and keeps them in step. */
#include <mpi.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum kind { ALL_REDUCE, BROADCAST, REDUCE, ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL, KINDS };

struct buffers {
    float *input, *output;
};

extern int rank, ranks;

/* Ends the job unless `holds`. */
void require(int holds, const char *what);

/* Joins the other ranks. It may replace the buffers, of `bytes` each, with its own. */
void join(struct buffers *buffers, size_t bytes);

/* An f32 sum with root 0, whose larger buffer has `count` elements. Only MPI has more kinds than
 * all_reduce. */
void call(enum kind kind, const float *send, float *recv, int count);

#ifdef __cplusplus
}
#endif
