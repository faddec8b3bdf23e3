/* A plugin for tests of loading and of failure. Macros choose its faults. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cclkit_adaptor.h"

#ifndef NAME
#define NAME "tiny"
#endif
#ifndef TABLE_SIZE
#define TABLE_SIZE sizeof(cclkit_adaptor)
#endif
#ifndef FAILING_RANK
#define FAILING_RANK CCLKIT_UNKNOWN
#endif
#ifndef ALL_REDUCE
#define ALL_REDUCE stuck
#endif
#ifndef FEATURES
#define FEATURES 0
#endif

static const cclkit_host *host;

static cclkit_status nothing() { return CCLKIT_OK; }

static cclkit_status alloc(void *device, size_t bytes, void **memory, cclkit_error *error) {
  *memory = malloc(bytes);
  return CCLKIT_OK;
}

static cclkit_status copy(void *device, const cclkit_memcpy *copy, void *stream, cclkit_error *error) {
  memcpy(copy->dst, copy->src, copy->bytes);
  return CCLKIT_OK;
}

static cclkit_status stream_sync(void *device, void *stream, uint64_t limit, uint32_t *done, cclkit_error *error) {
  *done = 1;
  return CCLKIT_OK;
}

static cclkit_status init(void *device, const cclkit_init *init, void **comm, cclkit_error *error) {
  host->log(CCLKIT_LOG_INFO, "tiny", "hello from C");
  if (init->rank == FAILING_RANK) {
    error->report(error, 4711, "fan failure", "clean the fan");
    return CCLKIT_ERROR_VENDOR;
  }
  char id[5000] = {0};
  return init->bootstrap->broadcast(init->bootstrap, init->world_size - 1, id, sizeof id);
}

/* Neither watches the cancel flag, nor has an abort. */
static cclkit_status stuck() {
  for (;;) pause();
}

static cclkit_status fail(void *device, void *comm, const cclkit_collective *call, void *stream, cclkit_error *error) {
  error->report(error, 17, "link down", NULL);
  return CCLKIT_ERROR_VENDOR;
}

static cclkit_status capabilities(void *device, cclkit_capabilities *out, cclkit_error *error) {
  out->features = FEATURES;
  return CCLKIT_OK;
}

static cclkit_status device_count(uint32_t *count, cclkit_error *error) {
  *count = 42;
  return CCLKIT_OK;
}

static const struct {
  cclkit_adaptor known;
  void *from_a_later_version[8];
} table = {{
    .size = TABLE_SIZE, .name = NAME, .version = "7.7",
    .open = nothing, .alloc = alloc, .free = nothing, .copy = copy, .create_stream = nothing,
    .stream_sync = stream_sync, .init = init, .all_reduce = ALL_REDUCE, .send = stuck,
#ifndef NO_RECV
    .recv = stuck,
#endif
    .capabilities = capabilities, .device_count = device_count,
}};

const cclkit_plugin *cclkit_plugin_entry(const cclkit_host *given) {
  static const cclkit_adaptor *const adaptors[] = {&table.known};
  static const cclkit_plugin plugin = {sizeof plugin, CCLKIT_ABI_MAJOR, CCLKIT_ABI_MINOR + 3, 1, adaptors};
  host = given;
  return &plugin;
}
