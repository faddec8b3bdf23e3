/* UCC's all_reduce, called as Open MPI and PyTorch call it: one request for each call. */
#include "library.h"

#include <ucc/api/ucc.h>

#define MUST(call) require((call) == UCC_OK, #call)

static ucc_context_h context;
static ucc_team_h team;

static ucc_status_t gather(void *send, void *recv, size_t bytes, void *info, void **request) {
    MPI_Allgather(send, bytes, MPI_BYTE, recv, bytes, MPI_BYTE, MPI_COMM_WORLD);
    *request = recv;
    return UCC_OK;
}

static ucc_status_t done(void *request) { return UCC_OK; }

void join(struct buffers *buffers, size_t bytes) {
    ucc_oob_coll_t oob = {gather, done, done, NULL, ranks, rank};
    ucc_lib_params_t library_params = {UCC_LIB_PARAM_FIELD_THREAD_MODE, UCC_THREAD_SINGLE};
    ucc_context_params_t context_params = {.mask = UCC_CONTEXT_PARAM_FIELD_OOB, .oob = oob};
    ucc_team_params_t team_params = {.mask = UCC_TEAM_PARAM_FIELD_OOB, .oob = oob};
    ucc_lib_config_h library_config;
    ucc_context_config_h context_config;
    ucc_lib_h library;
    MUST(ucc_lib_config_read(NULL, NULL, &library_config));
    MUST(ucc_init(&library_params, library_config, &library));
    MUST(ucc_context_config_read(library, NULL, &context_config));
    MUST(ucc_context_create(library, &context_params, context_config, &context));
    MUST(ucc_team_create_post(&context, 1, &team_params, &team));
    ucc_status_t status;
    while ((status = ucc_team_create_test(team)) == UCC_INPROGRESS) ucc_context_progress(context);
    MUST(status);
}

void call(enum kind kind, const float *send, float *recv, int count) {
    ucc_coll_args_t arguments = {
        .mask = UCC_COLL_ARGS_FIELD_FLAGS,
        .flags = send == recv ? UCC_COLL_ARGS_FLAG_IN_PLACE : 0,
        .coll_type = UCC_COLL_TYPE_ALLREDUCE,
        .src.info = {(void *)send, count, UCC_DT_FLOAT32, UCC_MEMORY_TYPE_HOST},
        .dst.info = {recv, count, UCC_DT_FLOAT32, UCC_MEMORY_TYPE_HOST},
        .op = UCC_OP_SUM,
    };
    ucc_coll_req_h request;
    MUST(ucc_collective_init(&arguments, &request, team));
    MUST(ucc_collective_post(request));
    while (ucc_collective_test(request) == UCC_INPROGRESS) ucc_context_progress(context);
    MUST(ucc_collective_test(request));
    MUST(ucc_collective_finalize(request));
}
