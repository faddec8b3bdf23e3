/* The ABI between a cclkit host and a plugin. Generated from sdk/adaptor/src/abi; do not edit.
 *
 * A plugin is a shared object, libcclkit_<name>.so, that exports cclkit_plugin_entry.
 *
 * - Every struct starts with its size in bytes, and grows only past that size, never into its
 *   padding. A reader takes a field beyond the size as zero, and a writer leaves it alone: test
 *   CCLKIT_HAS_FIELD before you touch a field that is marked "Since".
 * - An optional slot is null. Growth raises the minor version; nothing else changes within a
 *   major version.
 * - A slot that is added after 1.0 takes its handles, one struct for all other arguments and
 *   results, and `error`, so that it can grow too.
 * - Values are integers, never enums. Text is UTF-8 and ends in a zero byte.
 * - Each side frees what it allocated. A pointer argument is valid during the call, unless its
 *   field says more. Buffers are valid until the stream has passed the call.
 * - No exception may leave a slot. A plugin is never unloaded.
 */

#ifndef CCLKIT_ADAPTOR_H
#define CCLKIT_ADAPTOR_H

#include <stddef.h>
#include <stdint.h>

/* Whether the other side's struct at `pointer` is long enough to hold `field`. */
#define CCLKIT_HAS_FIELD(type, pointer, field) ((pointer)->size >= offsetof(type, field) + sizeof (pointer)->field)

/**
 * A host refuses a plugin of another major version.
 */
#define CCLKIT_ABI_MAJOR 1

/**
 * Rises when a struct grows. Any two minor versions work together.
 */
#define CCLKIT_ABI_MINOR 1

/**
 * A slot returns this, or one of the `CCLKIT_ERROR_*` kinds.
 */
#define CCLKIT_OK 0

#define CCLKIT_ERROR_VENDOR 1

#define CCLKIT_ERROR_INVALID_ARGUMENT 2

#define CCLKIT_ERROR_UNSUPPORTED 3

#define CCLKIT_ERROR_UNAVAILABLE 4

#define CCLKIT_ERROR_OUT_OF_MEMORY 5

#define CCLKIT_ERROR_SYSTEM 6

#define CCLKIT_ERROR_CANCELLED 7

#define CCLKIT_ERROR_TIMEOUT 8

#define CCLKIT_ERROR_REMOTE 9

#define CCLKIT_ERROR_INTERNAL 10

/**
 * Dtypes have NCCL's numbers.
 */
#define CCLKIT_DTYPE_I8 0

#define CCLKIT_DTYPE_U8 1

#define CCLKIT_DTYPE_I32 2

#define CCLKIT_DTYPE_U32 3

#define CCLKIT_DTYPE_I64 4

#define CCLKIT_DTYPE_U64 5

#define CCLKIT_DTYPE_F16 6

#define CCLKIT_DTYPE_F32 7

#define CCLKIT_DTYPE_F64 8

#define CCLKIT_DTYPE_BF16 9

#define CCLKIT_DTYPE_F8E4M3 10

#define CCLKIT_DTYPE_F8E5M2 11

/**
 * The first five ops have NCCL's numbers.
 */
#define CCLKIT_OP_SUM 0

#define CCLKIT_OP_PROD 1

#define CCLKIT_OP_MAX 2

#define CCLKIT_OP_MIN 3

#define CCLKIT_OP_AVG 4

#define CCLKIT_OP_PREMULSUM 5

/**
 * The length of tables that an op indexes. As many ops again follow in the `more_*` tables.
 */
#define CCLKIT_OP_SLOTS 8

#define CCLKIT_CALL_ALL_REDUCE 0

#define CCLKIT_CALL_REDUCE 1

#define CCLKIT_CALL_BROADCAST 2

#define CCLKIT_CALL_ALL_GATHER 3

#define CCLKIT_CALL_REDUCE_SCATTER 4

#define CCLKIT_CALL_ALL_TO_ALL 5

#define CCLKIT_CALL_ALL_TO_ALL_V 6

#define CCLKIT_CALL_GATHER 7

#define CCLKIT_CALL_SCATTER 8

#define CCLKIT_CALL_SEND 9

#define CCLKIT_CALL_RECV 10

#define CCLKIT_CALL_BATCH 11

#define CCLKIT_CALL_BARRIER 12

#define CCLKIT_CALL_SPLIT 13

/**
 * The length of tables that a call indexes, with room to grow.
 */
#define CCLKIT_CALL_SLOTS 32

#define CCLKIT_DIRECTION_SEND 0

#define CCLKIT_DIRECTION_RECV 1

#define CCLKIT_COPY_TO_DEVICE 0

#define CCLKIT_COPY_TO_HOST 1

#define CCLKIT_COPY_ON_DEVICE 2

/**
 * Features are bit numbers in `cclkit_capabilities.features`.
 * Calls take ordinary host memory, and the host can read what `alloc` returns.
 */
#define CCLKIT_FEATURE_HOST_MEMORY 0

/**
 * The same call on the same inputs gives the same bits every time.
 */
#define CCLKIT_FEATURE_DETERMINISTIC 1

/**
 * No call waits for a peer before it returns.
 */
#define CCLKIT_FEATURE_NEVER_BLOCKS 2

/**
 * Several threads may be inside calls at once, on different communicators of one device.
 */
#define CCLKIT_FEATURE_THREADS 3

/**
 * Transfers that differ in peer or direction may run at once, beside a collective too.
 */
#define CCLKIT_FEATURE_INDEPENDENT_TRANSFERS 4

/**
 * `batch` takes matching pairs to and from the rank itself.
 */
#define CCLKIT_FEATURE_SELF_SEND 5

/**
 * Several ranks of one communicator may use the same device.
 */
#define CCLKIT_FEATURE_SHARED_DEVICE 6

/**
 * The four event slots are filled.
 */
#define CCLKIT_FEATURE_EVENTS 7

/**
 * `adopt_stream` and `stream_handle` are filled.
 */
#define CCLKIT_FEATURE_ADOPT_STREAM 8

/**
 * `abort` is filled.
 */
#define CCLKIT_FEATURE_ABORT 9

/**
 * `async_error` is filled.
 */
#define CCLKIT_FEATURE_ASYNC_ERROR 10

/**
 * The ranks of one communicator may be on different hosts.
 */
#define CCLKIT_FEATURE_SPANS_HOSTS 11

/**
 * Since 1.1. Only the first use of a peer, or of a call at a size, waits before it returns.
 */
#define CCLKIT_FEATURE_BLOCKS_ONLY_ON_FIRST_USE 12

/**
 * Since 1.1. Unlike in IEEE 754, a sum that overflows may give a finite number.
 */
#define CCLKIT_FEATURE_SATURATES_FLOATS 13

/**
 * Since 1.1. Unlike in IEEE 754, a reduction may take a subnormal number for zero.
 */
#define CCLKIT_FEATURE_FLUSHES_SUBNORMALS 14

/**
 * Since 1.1. `capture_status` is filled, so the host can refuse a call on a stream that is being
 * captured.
 */
#define CCLKIT_FEATURE_CAPTURE_STATUS 15

/**
 * Since 1.1. Calls can be captured in a graph. The slots from `capture_status` to `destroy_graph`
 * are filled.
 */
#define CCLKIT_FEATURE_CAPTURE 16

/**
 * Since 1.1. `register_buffer` and `deregister_buffer` are filled.
 */
#define CCLKIT_FEATURE_REGISTRATION 17

#define CCLKIT_LOG_OFF 0

#define CCLKIT_LOG_ERROR 1

#define CCLKIT_LOG_WARN 2

#define CCLKIT_LOG_INFO 3

#define CCLKIT_LOG_DEBUG 4

#define CCLKIT_LOG_TRACE 5

/**
 * Room for a device type, with its zero byte.
 */
#define CCLKIT_DEVICE_TYPE_BYTES 32

/**
 * Stands for a count or a rank that is not known.
 */
#define CCLKIT_UNKNOWN 4294967295

/**
 * `CCLKIT_OK`, or a `CCLKIT_ERROR_*` kind.
 */
typedef uint32_t cclkit_status;

/**
 * The user's options, as two arrays of `count` texts.
 */
typedef struct cclkit_options {
  size_t size;
  size_t count;
  const char *const *keys;
  const char *const *values;
} cclkit_options;

/**
 * The arguments of `open`.
 */
typedef struct cclkit_open {
  size_t size;
  const struct cclkit_options *options;
  /**
   * Which device. It need not be the rank.
   */
  uint32_t index;
  /**
   * The opener's rank in its job, or `CCLKIT_UNKNOWN`.
   */
  uint32_t job_rank;
} cclkit_open;

/**
 * Where a slot says why it failed, before it returns a status other than `CCLKIT_OK`.
 */
typedef struct cclkit_error {
  size_t size;
  /**
   * The host copies both texts. `vendor_code` may be zero, and `help` null.
   */
  void (*report)(struct cclkit_error *error, int64_t vendor_code, const char *text, const char *help);
} cclkit_error;

/**
 * The arguments of `copy`: two ranges that are not empty and do not overlap.
 */
typedef struct cclkit_memcpy {
  size_t size;
  void *dst;
  const void *src;
  size_t bytes;
  /**
   * A `CCLKIT_COPY_*`.
   */
  uint32_t kind;
} cclkit_memcpy;

/**
 * Waits up to `limit_ns` for a stream or an event, and sets `done` to 1 if its work has finished.
 */
typedef cclkit_status (*cclkit_sync_slot)(void *device,
                                          void *handle,
                                          uint64_t limit_ns,
                                          uint32_t *done,
                                          struct cclkit_error *error);

/**
 * Moves bytes between the ranks during `init`. Every rank makes the same calls, with the same
 * `bytes`. After a failure, return its status from `init`: the host knows the cause.
 */
typedef struct cclkit_bootstrap {
  size_t size;
  /**
   * Overwrites `data` with that of `root`.
   */
  cclkit_status (*broadcast)(const struct cclkit_bootstrap *bootstrap,
                             uint32_t root,
                             void *data,
                             size_t bytes);
  /**
   * Fills `all`, of `bytes` per rank, with every rank's `own` in rank order.
   */
  cclkit_status (*all_gather)(const struct cclkit_bootstrap *bootstrap,
                              const void *own,
                              void *all,
                              size_t bytes);
} cclkit_bootstrap;

/**
 * The arguments of `init`.
 */
typedef struct cclkit_init {
  size_t size;
  uint32_t rank;
  uint32_t world_size;
  /**
   * The communicator's name, for logs.
   */
  const char *name;
  const struct cclkit_options *options;
  /**
   * How long the host waits before it raises `cancel`.
   */
  uint64_t timeout_ns;
  /**
   * Not zero once the communicator has failed. Read it atomically in every wait. The memory
   * lasts as long as the process, and means something as long as the communicator.
   */
  const uint32_t *cancel;
  const struct cclkit_bootstrap *bootstrap;
} cclkit_init;

/**
 * The arguments of a collective, with NCCL's meanings and in-place forms. A buffer that this
 * rank does not use is null, and `count` is never zero.
 */
typedef struct cclkit_collective {
  size_t size;
  const void *send;
  void *recv;
  /**
   * Elements per rank's block.
   */
  size_t count;
  /**
   * For `CCLKIT_OP_PREMULSUM`: one element of `dtype`, at this field's address.
   */
  uint64_t factor;
  /**
   * The `CCLKIT_CALL_*` of the slot, so that one function can fill several.
   */
  uint32_t call;
  uint32_t dtype;
  uint32_t op;
  uint32_t root;
} cclkit_collective;

typedef cclkit_status (*cclkit_collective_slot)(void *device,
                                                void *comm,
                                                const struct cclkit_collective *call,
                                                void *stream,
                                                struct cclkit_error *error);

/**
 * One message. `count` is never zero.
 */
typedef struct cclkit_transfer {
  size_t size;
  void *buffer;
  size_t count;
  /**
   * A `CCLKIT_DIRECTION_*`.
   */
  uint32_t direction;
  uint32_t dtype;
  uint32_t peer;
} cclkit_transfer;

typedef cclkit_status (*cclkit_transfer_slot)(void *device,
                                              void *comm,
                                              const struct cclkit_transfer *call,
                                              void *stream,
                                              struct cclkit_error *error);

typedef void (*cclkit_destroy_slot)(void *device, void *handle);

/**
 * What a device can do. A set of dtypes has bit `1 << CCLKIT_DTYPE_*` for each.
 *
 * The host fills in the defaults first: `all_reduce` sums f32, and `send` and `recv` move u8.
 */
typedef struct cclkit_capabilities {
  size_t size;
  /**
   * Bit `1 << CCLKIT_FEATURE_*` for each promise.
   */
  uint64_t features;
  /**
   * Bit `n - 1` refuses communicators of `n` ranks.
   */
  uint64_t refused_world_sizes;
  /**
   * Zero for no limit.
   */
  uint32_t max_world_size;
  /**
   * A power of two, in bytes, that buffers need in every call but `copy`; zero for none.
   */
  uint32_t alignment;
  /**
   * Per direction in one `batch`; zero for no limit.
   */
  uint32_t max_messages_per_peer;
  /**
   * The dtypes of `scale`.
   */
  uint32_t scale_dtypes;
  /**
   * The dtypes of `reduce_local`, by op.
   */
  uint32_t reduce_local_dtypes[CCLKIT_OP_SLOTS];
  /**
   * The native dtypes, by call and op. A call that does not reduce uses `CCLKIT_OP_SUM`.
   */
  uint32_t dtypes[CCLKIT_CALL_SLOTS][CCLKIT_OP_SLOTS];
  /**
   * The name that frameworks give the device, such as "cuda".
   */
  char device_type[CCLKIT_DEVICE_TYPE_BYTES];
  /**
   * Since 1.1: `reduce_local_dtypes` for later ops, at `op - CCLKIT_OP_SLOTS`.
   */
  uint32_t more_reduce_local_dtypes[CCLKIT_OP_SLOTS];
  /**
   * Since 1.1: `dtypes` for later ops, at `op - CCLKIT_OP_SLOTS`.
   */
  uint32_t more_dtypes[CCLKIT_CALL_SLOTS][CCLKIT_OP_SLOTS];
  /**
   * Since 1.1: how many communicators an open device holds at once; zero for no limit.
   */
  uint32_t max_communicators;
  /**
   * Since 1.1: the same for streams from `create_stream`.
   */
  uint32_t max_streams;
} cclkit_capabilities;

/**
 * Where a slot puts named texts. The host copies them, and passes over keys it does not know.
 */
typedef struct cclkit_facts {
  size_t size;
  void (*put)(struct cclkit_facts *facts, const char *key, const char *value);
} cclkit_facts;

/**
 * The arguments of `scale`: `dst[i] = src[i] * factor`. `dst` may be `src`.
 */
typedef struct cclkit_scale {
  size_t size;
  void *dst;
  const void *src;
  size_t count;
  double factor;
  uint32_t dtype;
} cclkit_scale;

/**
 * The arguments of `reduce_local`: `dst[i] = dst[i] op src[i]`.
 */
typedef struct cclkit_reduce_local {
  size_t size;
  void *dst;
  const void *src;
  size_t count;
  uint32_t dtype;
  uint32_t op;
} cclkit_reduce_local;

/**
 * The arguments of `batch`.
 */
typedef struct cclkit_batch {
  size_t size;
  size_t count;
  /**
   * Pointers, so that `cclkit_transfer` can grow.
   */
  const struct cclkit_transfer *const *transfers;
} cclkit_batch;

/**
 * The arguments of `all_to_all_v`. Each array has `world_size` entries, in elements.
 */
typedef struct cclkit_all_to_all_v {
  size_t size;
  const void *send;
  const size_t *send_counts;
  const size_t *send_offsets;
  void *recv;
  const size_t *recv_counts;
  const size_t *recv_offsets;
  uint32_t world_size;
  uint32_t dtype;
} cclkit_all_to_all_v;

typedef cclkit_status (*cclkit_comm_slot)(void *device, void *comm, struct cclkit_error *error);

/**
 * The argument of `current_device`, which fills it in, and of `select_device`.
 */
typedef struct cclkit_current_device {
  size_t size;
  /**
   * `CCLKIT_UNKNOWN` if the thread has selected no device.
   */
  uint32_t index;
} cclkit_current_device;

typedef cclkit_status (*cclkit_current_device_slot)(struct cclkit_current_device *current,
                                                    struct cclkit_error *error);

/**
 * The argument of the slots that capture and launch a graph.
 */
typedef struct cclkit_capture {
  size_t size;
  /**
   * `end_capture` sets it, and `launch_graph` and `destroy_graph` read it.
   */
  void *graph;
  /**
   * `capture_status` sets it to 1 if the stream is being captured.
   */
  uint32_t is_capturing;
} cclkit_capture;

typedef cclkit_status (*cclkit_capture_slot)(void *device,
                                             void *stream,
                                             struct cclkit_capture *capture,
                                             struct cclkit_error *error);

/**
 * The argument of `retain_in_graph`.
 */
typedef struct cclkit_retain {
  size_t size;
  /**
   * The plugin calls it exactly once, from any thread, also if the slot fails. It does not block,
   * and makes no call to the plugin on that thread.
   */
  void (*release)(void *context);
  void *context;
} cclkit_retain;

/**
 * The argument of `register_buffer` and `deregister_buffer`: a range that is not empty.
 */
typedef struct cclkit_registration {
  size_t size;
  void *start;
  size_t bytes;
  /**
   * `register_buffer` may set it, and `deregister_buffer` gets it back.
   */
  size_t handle;
} cclkit_registration;

typedef cclkit_status (*cclkit_registration_slot)(void *device,
                                                  void *comm,
                                                  struct cclkit_registration *registration,
                                                  struct cclkit_error *error);

/**
 * One adaptor. Devices, streams, events and communicators are the plugin's own pointers.
 *
 * The ten slots from `open` to `recv` are required. The host calls an optional slot only where
 * `capabilities` declares it. Each means what the Rust trait's method of the same name does.
 */
typedef struct cclkit_adaptor {
  size_t size;
  /**
   * Lower-case letters, digits and `_`.
   */
  const char *name;
  const char *version;
  /**
   * The option keys that it reads, parted by commas; "*" for any, null for none.
   */
  const char *option_keys;
  cclkit_status (*open)(const struct cclkit_open *request, void **device, struct cclkit_error *error);
  cclkit_status (*alloc)(void *device, size_t bytes, void **memory, struct cclkit_error *error);
  cclkit_status (*free)(void *device, void *memory, size_t bytes, struct cclkit_error *error);
  cclkit_status (*copy)(void *device,
                        const struct cclkit_memcpy *copy,
                        void *stream,
                        struct cclkit_error *error);
  cclkit_status (*create_stream)(void *device, void **stream, struct cclkit_error *error);
  cclkit_sync_slot stream_sync;
  cclkit_status (*init)(void *device,
                        const struct cclkit_init *init,
                        void **comm,
                        struct cclkit_error *error);
  cclkit_collective_slot all_reduce;
  cclkit_transfer_slot send;
  cclkit_transfer_slot recv;
  /**
   * These three may be null where there is nothing to release.
   */
  void (*close)(void *device);
  cclkit_destroy_slot destroy_stream;
  cclkit_destroy_slot destroy_comm;
  cclkit_status (*capabilities)(void *device,
                                struct cclkit_capabilities *capabilities,
                                struct cclkit_error *error);
  /**
   * Puts "path", "version" and, with any value, "stand_in". Reports show any other key.
   */
  cclkit_status (*probe)(struct cclkit_facts *library, struct cclkit_error *error);
  cclkit_status (*device_count)(uint32_t *count, struct cclkit_error *error);
  /**
   * Puts each variable under its name, and a note for the user under the empty key.
   */
  cclkit_status (*rank_environment)(uint32_t local_rank,
                                    uint32_t local_ranks,
                                    struct cclkit_facts *variables,
                                    struct cclkit_error *error);
  /**
   * Puts "name". Reports show any other key.
   */
  cclkit_status (*describe_device)(void *device,
                                   struct cclkit_facts *facts,
                                   struct cclkit_error *error);
  cclkit_status (*scale)(void *device,
                         const struct cclkit_scale *call,
                         void *stream,
                         struct cclkit_error *error);
  cclkit_status (*reduce_local)(void *device,
                                const struct cclkit_reduce_local *call,
                                void *stream,
                                struct cclkit_error *error);
  cclkit_status (*record_event)(void *device, void *stream, void **event, struct cclkit_error *error);
  cclkit_sync_slot event_sync;
  /**
   * Holds back later work on `stream` until `event` is reached.
   */
  cclkit_status (*event_hold)(void *device, void *event, void *stream, struct cclkit_error *error);
  cclkit_destroy_slot destroy_event;
  /**
   * The result goes to `destroy_stream` too, which must leave the framework's stream alone.
   */
  cclkit_status (*adopt_stream)(void *device,
                                size_t handle,
                                void **stream,
                                struct cclkit_error *error);
  cclkit_status (*stream_handle)(void *device,
                                 void *stream,
                                 size_t *handle,
                                 struct cclkit_error *error);
  cclkit_status (*batch)(void *device,
                         void *comm,
                         const struct cclkit_batch *call,
                         void *stream,
                         struct cclkit_error *error);
  cclkit_collective_slot reduce;
  cclkit_collective_slot broadcast;
  cclkit_collective_slot all_gather;
  cclkit_collective_slot reduce_scatter;
  cclkit_collective_slot all_to_all;
  cclkit_status (*all_to_all_v)(void *device,
                                void *comm,
                                const struct cclkit_all_to_all_v *call,
                                void *stream,
                                struct cclkit_error *error);
  cclkit_collective_slot gather;
  cclkit_collective_slot scatter;
  cclkit_status (*barrier)(void *device, void *comm, void *stream, struct cclkit_error *error);
  cclkit_comm_slot abort;
  cclkit_comm_slot async_error;
  /**
   * Since 1.1, as are all that follow. These two need no declaration, and may be null.
   */
  cclkit_current_device_slot current_device;
  cclkit_current_device_slot select_device;
  /**
   * The trait's `is_capturing`.
   */
  cclkit_capture_slot capture_status;
  cclkit_capture_slot begin_capture;
  cclkit_capture_slot end_capture;
  cclkit_capture_slot launch_graph;
  /**
   * The graph's launches may be unfinished.
   */
  cclkit_status (*destroy_graph)(void *device,
                                 const struct cclkit_capture *capture,
                                 struct cclkit_error *error);
  /**
   * It may be null. A program must then destroy its graphs before their communicators.
   */
  cclkit_status (*retain_in_graph)(void *device,
                                   void *stream,
                                   const struct cclkit_retain *retain,
                                   struct cclkit_error *error);
  cclkit_registration_slot register_buffer;
  cclkit_registration_slot deregister_buffer;
} cclkit_adaptor;

/**
 * What `cclkit_plugin_entry` returns, valid for as long as the process lives. The first three
 * fields are the same in every major version.
 */
typedef struct cclkit_plugin {
  size_t size;
  uint32_t abi_major;
  uint32_t abi_minor;
  size_t count;
  const struct cclkit_adaptor *const *adaptors;
} cclkit_plugin;

/**
 * What a host offers a plugin, for as long as the process lives.
 */
typedef struct cclkit_host {
  size_t size;
  uint32_t abi_major;
  uint32_t abi_minor;
  /**
   * Logs at a `CCLKIT_LOG_*` level, from any thread. `target` names the code that speaks.
   */
  void (*log)(uint32_t level, const char *target, const char *message);
  /**
   * The most detailed level that anyone listens to.
   */
  uint32_t log_level;
} cclkit_host;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * The one symbol that a plugin exports. A host may call it more than once.
 *
 * # Safety
 * `host` is null, or valid for as long as the process lives.
 */
const struct cclkit_plugin *cclkit_plugin_entry(const struct cclkit_host *host);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* CCLKIT_ADAPTOR_H */
