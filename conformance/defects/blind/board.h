/* Memory that a communicator's ranks share, for defects that run a protocol of their own. */
#ifndef BOARD_H
#define BOARD_H

#include "wrapper.h"

#pragma GCC visibility push(hidden)

#define POST_SLOTS 8
#define POST_BYTES 1024

/* One rank's part of the board. */
struct post {
    int pid;
    _Atomic uint64_t flag;
    char slots[POST_SLOTS][POST_BYTES];
};

/* An `init` hook: joins, then maps `comm->board` with a zeroed post for each rank. */
cclkit_status open_board(struct comm *comm, const cclkit_init *init, cclkit_error *error);
void close_board(struct comm *comm);
bool has_died(const struct comm *comm, uint32_t rank);
/* Fails if it is no use to wait for that rank any longer. */
cclkit_status check_wait(const struct call *call, uint32_t rank);
/* Waits until that rank's flag is at least `value`. */
cclkit_status await_flag(const struct call *call, uint32_t rank, uint64_t value);

#pragma GCC visibility pop

#endif
