/* Questions about a call, and ways to run it with a change. */
#ifndef CALLS_H
#define CALLS_H

#include "dtypes.h"

#pragma GCC visibility push(hidden)

/* A collective that reduces, and one that reduces with the given op. */
bool reduces(const struct call *call);
bool reduces_with(const struct call *call, uint32_t op);
bool is_transfer(const struct call *call);
bool is_collective(const struct call *call);
bool is_power_of_two(uint64_t number);

/* The last two are zero for a buffer that the rank does not use. None suits a batch or
 * `all_to_all_v`. */
size_t block_bytes(const struct call *call);
size_t input_bytes(const struct call *call);
size_t output_bytes(const struct call *call);
char *input_block(const struct call *call, size_t block);
char *output_block(const struct call *call, size_t block);

/* Runs the call on another input, and frees that. */
cclkit_status forward_from(const struct call *call, void *input);
/* Runs the call, but the output's bytes from `start` to `end` keep what they held. */
cclkit_status forward_except(struct call *call, size_t start, size_t end);
/* Runs the call, and then overwrites a part of the output with what `data` held before. */
cclkit_status forward_patched(struct call *call, size_t start, const void *data, size_t bytes);

typedef uint64_t map_function(const struct call *call, uint64_t bits);
/* Runs the call with each element changed on its way in, or on its way out. */
cclkit_status map_input(struct call *call, map_function *map);
cclkit_status map_output(struct call *call, map_function *map);

typedef uint64_t fold_function(const struct call *call, uint64_t so_far, uint64_t next);
/* Does a reducing collective with `fold` as its op, taking the ranks in `order` if that is given.
 */
cclkit_status reduce_by(struct call *call, fold_function *fold, const uint32_t *order);
/* A float sum, rounded to the call's dtype. */
uint64_t add_floats(const struct call *call, uint64_t so_far, uint64_t next);
/* A float times the call's premulsum factor. */
uint64_t apply_factor(const struct call *call, uint64_t bits);

/* A wait for something that never comes. It fails once the communicator has failed. */
cclkit_status stall(const struct call *call);
/* A thread's body, or the end of a wait, that never returns. */
_Noreturn void *sleep_forever(void *unused);

#pragma GCC visibility pop

size_t transfer_bytes(const cclkit_transfer *transfer);

/* Gives every rank a word from each, on the channel of the collectives. */
cclkit_status share_words(const struct call *c, uint64_t own, uint64_t *all);

#endif
