/* The ABI between a cclkit host and a plugin. It is generated; do not edit it.
 *
 * A plugin is a shared object, libcclkit_<name>.so, that exports cclkit_plugin_entry. Start to read
 * at struct cclkit_adaptor, whose comments are those of the Rust trait.
 *
 * - Every struct starts with its size in bytes, and grows only past that size, never into its
 *   padding. A reader takes a field beyond the size as zero, and a writer leaves it alone: test
 *   CCLKIT_HAS_FIELD before you touch a field that is marked "Since".
 * - An optional slot may be null. Growth increases the minor version. Nothing else changes within a
 *   major version.
 * - A slot that is added after 1.0 takes its handles, one struct for all other arguments and
 *   results, and `error`, so that it can grow too.
 * - Values are integers, never enums. The dtypes and the first five ops have NCCL's numbers.
 * - Text is UTF-8 and ends in a zero byte.
 * - Each side frees what it allocated. A pointer argument is valid during the call, unless its
 *   field says more. Buffers are valid until the call has finished on its stream.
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
 * It increases when a struct grows. Any two minor versions work together.
 */
#define CCLKIT_ABI_MINOR 1

/**
 * A slot returns this, or one of the `CCLKIT_ERROR_*` kinds.
 */
#define CCLKIT_OK 0

/**
 * The vendor's library failed.
 */
#define CCLKIT_ERROR_VENDOR 1

/**
 * An argument or a setting is wrong.
 */
#define CCLKIT_ERROR_INVALID_ARGUMENT 2

/**
 * The adaptor cannot do this at all.
 */
#define CCLKIT_ERROR_UNSUPPORTED 3

/**
 * A plugin, library, driver or device is missing.
 */
#define CCLKIT_ERROR_UNAVAILABLE 4

/**
 * Memory ran out.
 */
#define CCLKIT_ERROR_OUT_OF_MEMORY 5

/**
 * The operating system refused something.
 */
#define CCLKIT_ERROR_SYSTEM 6

/**
 * The communicator was aborted, or its `cancel` flag was set.
 */
#define CCLKIT_ERROR_CANCELLED 7

/**
 * A wait exceeded its time limit.
 */
#define CCLKIT_ERROR_TIMEOUT 8

/**
 * Another rank died, left early or failed.
 */
#define CCLKIT_ERROR_REMOTE 9

/**
 * A bug, such as a panic or a violation of the ABI.
 */
#define CCLKIT_ERROR_INTERNAL 10

/**
 * Signed, 8 bits.
 */
#define CCLKIT_DTYPE_I8 0

/**
 * Unsigned, 8 bits.
 */
#define CCLKIT_DTYPE_U8 1

/**
 * Signed, 32 bits.
 */
#define CCLKIT_DTYPE_I32 2

/**
 * Unsigned, 32 bits.
 */
#define CCLKIT_DTYPE_U32 3

/**
 * Signed, 64 bits.
 */
#define CCLKIT_DTYPE_I64 4

/**
 * Unsigned, 64 bits.
 */
#define CCLKIT_DTYPE_U64 5

/**
 * IEEE 754 binary16.
 */
#define CCLKIT_DTYPE_F16 6

/**
 * IEEE 754 binary32.
 */
#define CCLKIT_DTYPE_F32 7

/**
 * IEEE 754 binary64.
 */
#define CCLKIT_DTYPE_F64 8

/**
 * The top half of a binary32.
 */
#define CCLKIT_DTYPE_BF16 9

/**
 * OCP fp8 with 4 exponent bits: no infinity, and 448 is the largest value.
 */
#define CCLKIT_DTYPE_F8E4M3 10

/**
 * OCP fp8 with 5 exponent bits: the top half of a binary16.
 */
#define CCLKIT_DTYPE_F8E5M2 11

/**
 * The sum; integers wrap.
 */
#define CCLKIT_OP_SUM 0

/**
 * The product; integers wrap.
 */
#define CCLKIT_OP_PROD 1

/**
 * The largest.
 */
#define CCLKIT_OP_MAX 2

/**
 * The smallest.
 */
#define CCLKIT_OP_MIN 3

/**
 * The sum divided by the number of ranks; integers wrap, then truncate toward zero.
 */
#define CCLKIT_OP_AVG 4

/**
 * The sum, after each rank has multiplied its input by its own factor.
 */
#define CCLKIT_OP_PREMULSUM 5

/**
 * The length of tables that an op indexes. As many ops again follow in the `more_*` tables.
 */
#define CCLKIT_OP_SLOTS 8

/**
 * Every rank gets the reduction of all inputs.
 */
#define CCLKIT_CALL_ALL_REDUCE 0

/**
 * The root gets the reduction of all inputs.
 */
#define CCLKIT_CALL_REDUCE 1

/**
 * Every rank gets the root's input.
 */
#define CCLKIT_CALL_BROADCAST 2

/**
 * Every rank gets all inputs, in rank order.
 */
#define CCLKIT_CALL_ALL_GATHER 3

/**
 * Rank `r` gets block `r` of the reduction of all inputs.
 */
#define CCLKIT_CALL_REDUCE_SCATTER 4

/**
 * Rank `r` gets block `r` of each input, in rank order.
 */
#define CCLKIT_CALL_ALL_TO_ALL 5

/**
 * Like all_to_all, with a count and an offset for each block.
 */
#define CCLKIT_CALL_ALL_TO_ALL_V 6

/**
 * The root gets all inputs, in rank order.
 */
#define CCLKIT_CALL_GATHER 7

/**
 * Rank `r` gets block `r` of the root's input.
 */
#define CCLKIT_CALL_SCATTER 8

/**
 * One message to a peer.
 */
#define CCLKIT_CALL_SEND 9

/**
 * One message from a peer.
 */
#define CCLKIT_CALL_RECV 10

/**
 * Sends and receives that progress together.
 */
#define CCLKIT_CALL_BATCH 11

/**
 * No rank's stream continues until every rank's stream has reached the barrier.
 */
#define CCLKIT_CALL_BARRIER 12

/**
 * New communicators for parts of this one. The host creates them with `init`.
 */
#define CCLKIT_CALL_SPLIT 13

/**
 * The length of tables that a call indexes, with room to grow.
 */
#define CCLKIT_CALL_SLOTS 32

/**
 * To the peer.
 */
#define CCLKIT_DIRECTION_SEND 0

/**
 * From the peer.
 */
#define CCLKIT_DIRECTION_RECV 1

/**
 * From ordinary host memory to the device.
 */
#define CCLKIT_COPY_TO_DEVICE 0

/**
 * From the device to ordinary host memory.
 */
#define CCLKIT_COPY_TO_HOST 1

/**
 * Within the device.
 */
#define CCLKIT_COPY_ON_DEVICE 2

/**
 * Calls accept ordinary host memory, and the CPU can read the memory that `alloc` returns.
 */
#define CCLKIT_FEATURE_HOST_MEMORY 0

/**
 * The same call on the same inputs gives the same bits every time.
 */
#define CCLKIT_FEATURE_DETERMINISTIC 1

/**
 * Calls only enqueue their work. None waits for a peer before it returns.
 */
#define CCLKIT_FEATURE_NEVER_BLOCKS 2

/**
 * Several threads may be inside calls at the same time, on different communicators of one
 * device.
 */
#define CCLKIT_FEATURE_THREADS 3

/**
 * Sends and receives that differ in peer or direction may be made at the same time, from
 * different threads and on different streams, and also during a collective. None of them
 * delays another.
 */
#define CCLKIT_FEATURE_INDEPENDENT_TRANSFERS 4

/**
 * `batch` accepts matching pairs of a send to and a receive from the rank itself.
 */
#define CCLKIT_FEATURE_SELF_SEND 5

/**
 * Several ranks of one communicator may use the same device.
 */
#define CCLKIT_FEATURE_SHARED_DEVICE 6

/**
 * `record_event` is implemented, with the functions of its events.
 */
#define CCLKIT_FEATURE_EVENTS 7

/**
 * `adopt_stream` and `stream_handle` are implemented.
 */
#define CCLKIT_FEATURE_ADOPT_STREAM 8

/**
 * `abort` is implemented.
 */
#define CCLKIT_FEATURE_ABORT 9

/**
 * `async_error` is implemented.
 */
#define CCLKIT_FEATURE_ASYNC_ERROR 10

/**
 * The ranks of one communicator may be on different machines.
 */
#define CCLKIT_FEATURE_SPANS_HOSTS 11

/**
 * Calls only enqueue their work, except those that may have to connect. These are a
 * communicator's first collective of each kind in each power of two of a block's bytes,
 * and its first transfer with each peer in each direction. This applies only to buffers
 * that are aligned to 64 bytes.
 *
 * Since 1.1.
 */
#define CCLKIT_FEATURE_BLOCKS_ONLY_ON_FIRST_USE 12

/**
 * Unlike in IEEE 754, a sum that overflows may give a finite number.
 *
 * Since 1.1.
 */
#define CCLKIT_FEATURE_SATURATES_FLOATS 13

/**
 * Unlike in IEEE 754, a reduction may treat a subnormal number as zero.
 *
 * Since 1.1.
 */
#define CCLKIT_FEATURE_FLUSHES_SUBNORMALS 14

/**
 * `capture_status` is implemented, so the host can
 * refuse a call that would break a capture.
 *
 * Since 1.1.
 */
#define CCLKIT_FEATURE_CAPTURE_STATUS 15

/**
 * Calls can be captured in a graph.
 * `capture_status`, `begin_capture` and
 * `end_capture` are implemented, with the functions of their graphs.
 *
 * Since 1.1.
 */
#define CCLKIT_FEATURE_CAPTURE 16

/**
 * `register_buffer` and `deregister_buffer` are implemented.
 *
 * Since 1.1.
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
  /**
   * The user's options. Their keys are among `option_keys`.
   */
  const struct cclkit_options *options;
  /**
   * The number of the device, among those that this process can see. It can differ from the
   * rank.
   */
  uint32_t index;
  /**
   * The caller's rank in its job, if the host knows it. Only an adaptor that gives different
   * ranks different kinds of device needs it.
   *
   * In C, it is `CCLKIT_UNKNOWN` otherwise.
   */
  uint32_t job_rank;
} cclkit_open;

/**
 * A slot that fails calls `report` to say why, and then returns one of the `CCLKIT_ERROR_*` kinds.
 */
typedef struct cclkit_error {
  size_t size;
  /**
   * The host copies both texts. `vendor_code` may be zero, and `help` null.
   */
  void (*report)(struct cclkit_error *error, int64_t vendor_code, const char *text, const char *help);
} cclkit_error;

/**
 * The arguments of a copy. The two ranges are not empty, do not overlap, and may have any
 * alignment.
 */
typedef struct cclkit_memcpy {
  size_t size;
  /**
   * The destination.
   */
  void *dst;
  /**
   * The source.
   */
  const void *src;
  /**
   * The number of bytes.
   */
  size_t bytes;
  /**
   * The direction of the copy.
   *
   * In C, it is a `CCLKIT_COPY_*` value.
   */
  uint32_t kind;
} cclkit_memcpy;

/**
 * It sets `done` to 1 if the work has finished, and to 0 if it is pending.
 */
typedef cclkit_status (*cclkit_sync_slot)(void *device,
                                          void *handle,
                                          uint64_t limit_ns,
                                          uint32_t *done,
                                          struct cclkit_error *error);

/**
 * Exchanges bytes between the ranks during `init`. Every rank must make the same calls in the same
 * order.
 *
 * In C, if one of these calls fails, return its status from `init`. The host knows the cause.
 */
typedef struct cclkit_bootstrap {
  size_t size;
  /**
   * Overwrites the bytes with those of `root`. The length must be the same on every rank.
   */
  cclkit_status (*broadcast)(const struct cclkit_bootstrap *bootstrap,
                             uint32_t root,
                             void *data,
                             size_t bytes);
  /**
   * Gives every rank the bytes of all ranks, in rank order.
   *
   * In C, `bytes` must be the same on every rank, and `all` holds that many for each rank.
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
  /**
   * This rank.
   */
  uint32_t rank;
  /**
   * The number of ranks.
   */
  uint32_t world_size;
  /**
   * The communicator's name, for logs.
   */
  const char *name;
  /**
   * The user's options.
   */
  const struct cclkit_options *options;
  /**
   * How long the host waits before it sets `cancel`. The library's own time-outs must be at
   * least as long.
   */
  uint64_t timeout_ns;
  /**
   * A flag that the host sets after a time-out, the death of a peer or an abort, and never
   * clears. Keep it with the communicator, and check it in every wait.
   *
   * In C, the flag is set when it is not zero. Read it atomically. Its memory stays valid as
   * long as the process, and its value has a meaning as long as the communicator exists.
   */
  const uint32_t *cancel;
  /**
   * Carries the vendor's unique id, or any other bytes, between the ranks. It is valid only
   * during `init`.
   */
  const struct cclkit_bootstrap *bootstrap;
} cclkit_init;

/**
 * The arguments of a collective. Each has the same meaning as in NCCL.
 *
 * Each buffer consists of blocks of `count` elements, and is null on a rank where it has none:
 *
 * | Call | Blocks in `send` | Blocks in `recv` | When it is in place |
 * |---|---|---|---|
 * | all_reduce | 1 | 1 | `send == recv` |
 * | reduce | 1 | 1 on the root | `send == recv` |
 * | broadcast | 1 on the root | 1 | `send == recv` |
 * | all_gather | 1 | one per rank | `send` is this rank's block of `recv` |
 * | reduce_scatter | one per rank | 1 | `recv` is this rank's block of `send` |
 * | all_to_all | one per rank | one per rank | never |
 * | gather | 1 | one per rank, on the root | `send` is the root's block of `recv` |
 * | scatter | one per rank, on the root | 1 | `recv` is the root's block of `send` |
 *
 * `count` is never zero, and the two buffers never overlap in any other way.
 */
typedef struct cclkit_collective {
  size_t size;
  /**
   * The input, in device memory.
   */
  const void *send;
  /**
   * The output, in device memory.
   */
  void *recv;
  /**
   * Elements per block.
   */
  size_t count;
  /**
   * This rank's factor, for `CCLKIT_OP_PREMULSUM`.
   *
   * In C, the address of this field is that of one element of `dtype`.
   */
  uint64_t factor;
  /**
   * Which collective this is, so that one function can serve several.
   *
   * In C, it is a `CCLKIT_CALL_*` value.
   */
  uint32_t call;
  /**
   * The type of the elements.
   */
  uint32_t dtype;
  /**
   * How the elements are combined. It is `CCLKIT_OP_SUM` if the call does not reduce.
   */
  uint32_t op;
  /**
   * The root's rank, or zero if the call has no root.
   */
  uint32_t root;
} cclkit_collective;

typedef cclkit_status (*cclkit_collective_slot)(void *device,
                                                void *comm,
                                                const struct cclkit_collective *call,
                                                void *stream,
                                                struct cclkit_error *error);

/**
 * One message to or from a peer. Messages between two ranks match in order.
 *
 * `count` is never zero. `peer` is the rank itself only in a batch, and only if the adaptor
 * declares `CCLKIT_FEATURE_SELF_SEND`.
 */
typedef struct cclkit_transfer {
  size_t size;
  /**
   * Device memory, which a send only reads.
   */
  void *buffer;
  /**
   * Elements in the message.
   */
  size_t count;
  /**
   * Whether this is a send or a receive.
   *
   * In C, it is a `CCLKIT_DIRECTION_*` value.
   */
  uint32_t direction;
  /**
   * The type of the elements.
   */
  uint32_t dtype;
  /**
   * The other rank.
   */
  uint32_t peer;
} cclkit_transfer;

typedef cclkit_status (*cclkit_transfer_slot)(void *device,
                                              void *comm,
                                              const struct cclkit_transfer *call,
                                              void *stream,
                                              struct cclkit_error *error);

typedef void (*cclkit_destroy_slot)(void *device, void *handle);

/**
 * The calls, dtypes and ops that a device supports natively, with its limits and its features.
 * The host supplies the calls that are not declared here.
 *
 * In C, the host fills in the defaults before it calls the slot. Never assign or clear the whole
 * struct. A set of dtypes has the bit `1 << CCLKIT_DTYPE_*` for each dtype.
 */
typedef struct cclkit_capabilities {
  size_t size;
  /**
   * Declares a feature.
   *
   * In C, set the bit `1 << CCLKIT_FEATURE_*`.
   */
  uint64_t features;
  /**
   * The world sizes, from 1 to 64, that the library does not support.
   *
   * In C, set the bit `1 << (n - 1)` for the size `n`.
   */
  uint64_t refused_world_sizes;
  /**
   * The largest number of ranks in a communicator. Zero, the default, means no limit.
   */
  uint32_t max_world_size;
  /**
   * The alignment, in bytes, that every call except `copy` needs for its buffers. It is a power
   * of two, and `alloc` must meet it too. The host copies the buffers that do not. Zero, the
   * default, means none.
   */
  uint32_t alignment;
  /**
   * The largest number of messages for each peer and direction in one `batch`. Zero, the
   * default, means no limit.
   */
  uint32_t max_messages_per_peer;
  /**
   * Declares the dtypes that `scale` supports.
   */
  uint32_t scale_dtypes;
  /**
   * Declares the dtypes and ops that `reduce_local` supports.
   *
   * In C, the index is the op.
   */
  uint32_t reduce_local_dtypes[CCLKIT_OP_SLOTS];
  /**
   * Declares the dtypes and ops that a reducing call supports natively.
   *
   * Declares the dtypes of a call that does not reduce. If u8 or i8 is among them, the host
   * passes every other dtype as bytes. Any dtype declares `CCLKIT_CALL_BARRIER`.
   *
   * In C, the indices are the call and the op. A call that does not reduce uses `CCLKIT_OP_SUM`.
   */
  uint32_t dtypes[CCLKIT_CALL_SLOTS][CCLKIT_OP_SLOTS];
  /**
   * The name that frameworks give the device, such as `cuda`, `npu` or `cpu`.
   */
  char device_type[CCLKIT_DEVICE_TYPE_BYTES];
  /**
   * Since 1.1. It continues `reduce_local_dtypes` for later ops, at `op - CCLKIT_OP_SLOTS`.
   */
  uint32_t more_reduce_local_dtypes[CCLKIT_OP_SLOTS];
  /**
   * Since 1.1. It continues `dtypes` for later ops, at `op - CCLKIT_OP_SLOTS`.
   */
  uint32_t more_dtypes[CCLKIT_CALL_SLOTS][CCLKIT_OP_SLOTS];
  /**
   * The largest number of communicators that an open device holds at the same time. The host
   * refuses to create more. Zero, the default, means no limit.
   *
   * Since 1.1.
   */
  uint32_t max_communicators;
  /**
   * The largest number of streams from `create_stream` that an open device holds at the same
   * time. The host refuses to create more. Zero, the default, means no limit.
   *
   * Since 1.1.
   */
  uint32_t max_streams;
} cclkit_capabilities;

/**
 * A slot gives named texts to the host through `put`. The host copies them.
 */
typedef struct cclkit_facts {
  size_t size;
  void (*put)(struct cclkit_facts *facts, const char *key, const char *value);
} cclkit_facts;

/**
 * The arguments of `dst[i] = src[i] * factor`, on floats in device memory. `dst` is either the
 * same as `src`, or does not overlap it.
 */
typedef struct cclkit_scale {
  size_t size;
  /**
   * The output.
   */
  void *dst;
  /**
   * The input.
   */
  const void *src;
  /**
   * Elements in each.
   */
  size_t count;
  /**
   * The factor, which the adaptor may round to `dtype` first.
   */
  double factor;
  /**
   * The type of the elements.
   */
  uint32_t dtype;
} cclkit_scale;

/**
 * The arguments of `dst[i] = dst[i] op src[i]`, in device memory, for sum, prod, max or min. The
 * two buffers do not overlap.
 */
typedef struct cclkit_reduce_local {
  size_t size;
  /**
   * One input, and the output.
   */
  void *dst;
  /**
   * The other input.
   */
  const void *src;
  /**
   * Elements in each.
   */
  size_t count;
  /**
   * The type of the elements.
   */
  uint32_t dtype;
  /**
   * How elements combine.
   */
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
 * The arguments of an all-to-all whose blocks differ in size. Each array has one entry for each
 * rank, in elements. Any count may be zero, and a buffer whose counts are all zero may be null.
 */
typedef struct cclkit_all_to_all_v {
  size_t size;
  /**
   * The input, in device memory.
   */
  const void *send;
  /**
   * Elements that go to each rank.
   */
  const size_t *send_counts;
  /**
   * Where each rank's block starts in `send`.
   */
  const size_t *send_offsets;
  /**
   * The output, in device memory.
   */
  void *recv;
  /**
   * Elements that come from each rank.
   */
  const size_t *recv_counts;
  /**
   * Where each rank's block starts in `recv`.
   */
  const size_t *recv_offsets;
  /**
   * The number of entries in each array.
   */
  uint32_t world_size;
  /**
   * The type of the elements.
   */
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
 * An adaptor connects a vendor's collective library to cclkit. The host is the part of cclkit that
 * calls it.
 *
 * The ten functions from `open` to `recv` are required. All others are
 * optional, and so is every function that a later release adds. The host calls an optional
 * function that does work on the device only if `capabilities` declares it, and builds
 * the missing collectives from the others.
 *
 * # Order
 * A call that takes a stream happens after the earlier work on that stream, and before the later
 * work. It may return at once, or block until the peers have made the matching call. While it
 * blocks, it should check `cclkit_init.cancel`. A `send` may wait for its `recv`.
 *
 * # Threads
 * Any thread may call. The host makes one call at a time on a communicator. By default, it also
 * makes one call at a time across the communicators of a device. `CCLKIT_FEATURE_THREADS` and
 * `CCLKIT_FEATURE_INDEPENDENT_TRANSFERS` allow more. `init`, `abort`, `async_error` and the functions
 * for memory and streams may be called at any time.
 *
 * # Lifetimes
 * The host destroys streams, events and communicators before it closes their device. It destroys a
 * stream or a communicator, or frees memory, only after the work that uses it has finished. After
 * a failure, it does not release anything that may still be in use.
 *
 * # Graph capture
 * This section applies with `CCLKIT_FEATURE_CAPTURE`. On a stream that is being captured, a call or a
 * copy within the device is recorded, and runs at each launch of the graph. The call may still
 * wait for its peers in order to connect. During a capture, the host may call `init`, and other
 * threads may query earlier events. Neither may break the capture.
 *
 * The host does not see a framework launch a graph. So the adaptor must keep the launches and the
 * other calls of one communicator in the order in which they were made, even on different streams,
 * as NCCL does.
 *
 * # Safety of calls
 * The host has checked the arguments of each call, and passes only what the capabilities declare.
 * It keeps every buffer valid, and does not touch it, until the call has finished on its stream.
 * Buffers are aligned to the size of their elements, and they do not always come from `alloc`.
 *
 * In C, an adaptor is this table of function pointers, which are called slots. Devices, streams,
 * events and communicators are pointers that the plugin chooses. Leave an optional slot null if
 * you do not implement it.
 */
typedef struct cclkit_adaptor {
  size_t size;
  /**
   * The name by which users select the adaptor. It consists of lower-case letters, digits and
   * `_`.
   */
  const char *name;
  /**
   * The adaptor's version, for reports.
   */
  const char *version;
  /**
   * The keys of the options that the adaptor reads. The host passes it no other keys, unless one
   * of them is `*`.
   *
   * In C, separate the keys with commas. Null means no keys.
   */
  const char *option_keys;
  /**
   * Opens a device. A process may open several devices, and the same device more than once.
   */
  cclkit_status (*open)(const struct cclkit_open *request, void **device, struct cclkit_error *error);
  /**
   * Allocates device memory that is aligned to at least 8 bytes. `bytes` is never zero.
   */
  cclkit_status (*alloc)(void *device, size_t bytes, void **memory, struct cclkit_error *error);
  /**
   * Frees memory that `alloc` returned for the same number of `bytes`. No work uses
   * it any more.
   */
  cclkit_status (*free)(void *device, void *memory, size_t bytes, struct cclkit_error *error);
  /**
   * Copies to, from or within the device, in order with the other work on `stream`. Host memory,
   * too, stays valid until the copy has finished.
   */
  cclkit_status (*copy)(void *device,
                        const struct cclkit_memcpy *copy,
                        void *stream,
                        struct cclkit_error *error);
  /**
   * Creates a stream.
   */
  cclkit_status (*create_stream)(void *device, void **stream, struct cclkit_error *error);
  /**
   * Waits up to the time limit for the work on `stream`. With a limit of zero, it only checks.
   *
   * In `stream_sync`, unfinished work is not an error: report that it is pending, and the host
   * calls again. You may report that before the time limit has passed. If your library can only
   * wait without a limit, do that. The host can then print a time-out, but cannot return it to
   * the program.
   *
   * In C, set `*done` to 1 if the work has finished, and to 0 if it is pending.
   */
  cclkit_sync_slot stream_sync;
  /**
   * Creates this rank's communicator. Every rank calls it at about the same time.
   */
  cclkit_status (*init)(void *device,
                        const struct cclkit_init *init,
                        void **comm,
                        struct cclkit_error *error);
  /**
   * Gives every rank the reduction of all inputs, with the same bits on each.
   */
  cclkit_collective_slot all_reduce;
  /**
   * Sends one message.
   */
  cclkit_transfer_slot send;
  /**
   * Receives one message.
   */
  cclkit_transfer_slot recv;
  /**
   * Closes a device. It may be null if there is nothing to release.
   */
  void (*close)(void *device);
  /**
   * A stream is a queue of work on the device. The host destroys it after its work has finished.
   *
   * In C, this slot destroys it, and may be null if there is nothing to release.
   */
  cclkit_destroy_slot destroy_stream;
  /**
   * A communicator, as one rank sees it. When the host destroys it, it must release everything
   * that it holds.
   *
   * In C, this slot destroys it, and may be null if there is nothing to release.
   */
  cclkit_destroy_slot destroy_comm;
  /**
   * Declares what this device can do. The host calls it once, after `open`. By
   * default, `all_reduce` sums f32, and `send` and `recv` transfer u8.
   */
  cclkit_status (*capabilities)(void *device,
                                struct cclkit_capabilities *capabilities,
                                struct cclkit_error *error);
  /**
   * Finds the vendor's library, and describes it for reports. It must work without a driver or a
   * device.
   *
   * In C, put the keys `path` and `version`. If the library only imitates the real one, also put
   * `stand_in`, with any value. Reports show all other keys as well.
   */
  cclkit_status (*probe)(struct cclkit_facts *library, struct cclkit_error *error);
  /**
   * Gives the number of devices, or an error that says why there are none. If the number is
   * unknown, which is the default, each rank opens the device of its local rank.
   *
   * In C, `CCLKIT_UNKNOWN` means unknown.
   */
  cclkit_status (*device_count)(uint32_t *count, struct cclkit_error *error);
  /**
   * Gives the environment variables that the process of `local_rank` needs when `local_ranks`
   * processes start on this machine. A variable that the user has set keeps its value.
   *
   * An error of the kind `CCLKIT_ERROR_UNSUPPORTED` means that this machine cannot run that many
   * ranks. The suite then skips that world size, and `cclkit run` and `cclkit bench` report the
   * error.
   *
   * In C, put each variable under its name. A text under the empty key is a note for the user.
   */
  cclkit_status (*rank_environment)(uint32_t local_rank,
                                    uint32_t local_ranks,
                                    struct cclkit_facts *variables,
                                    struct cclkit_error *error);
  /**
   * Gives the device's model, for reports.
   *
   * In C, put it under the key `name`. Reports show all other keys as well.
   */
  cclkit_status (*describe_device)(void *device,
                                   struct cclkit_facts *facts,
                                   struct cclkit_error *error);
  /**
   * Multiplies a buffer by a factor. With it, avg and premulsum of floats stay on the device.
   */
  cclkit_status (*scale)(void *device,
                         const struct cclkit_scale *call,
                         void *stream,
                         struct cclkit_error *error);
  /**
   * Reduces one buffer into another on this device. With it, derived reductions transfer the
   * least data.
   */
  cclkit_status (*reduce_local)(void *device,
                                const struct cclkit_reduce_local *call,
                                void *stream,
                                struct cclkit_error *error);
  /**
   * Creates an event that marks the end of the work that is on `stream` now.
   */
  cclkit_status (*record_event)(void *device, void *stream, void **event, struct cclkit_error *error);
  /**
   * Waits up to the time limit for the stream to reach the event. With a limit of zero, it only
   * checks.
   *
   * In C, set `*done` to 1 if the event is reached, and to 0 if it is not.
   */
  cclkit_sync_slot event_sync;
  /**
   * Makes the later work on `stream` wait until the event is reached, as `cudaStreamWaitEvent`
   * does.
   */
  cclkit_status (*event_hold)(void *device, void *event, void *stream, struct cclkit_error *error);
  /**
   * An event is a point in the work of a stream, as in CUDA. `record_event` creates it.
   * The host may destroy it before the stream has reached it.
   *
   * In C, this slot destroys it.
   */
  cclkit_destroy_slot destroy_event;
  /**
   * Wraps a stream that a framework owns, such as a `cudaStream_t`. `handle` is a stream of this
   * device, or zero for its default stream, and it outlives the wrapper. Destroying the wrapper
   * must not destroy the framework's stream.
   *
   * In C, the host passes the wrapper to `destroy_stream`, like any other stream.
   */
  cclkit_status (*adopt_stream)(void *device,
                                size_t handle,
                                void **stream,
                                struct cclkit_error *error);
  /**
   * Gives the handle of `stream`, in the form that `adopt_stream` takes.
   */
  cclkit_status (*stream_handle)(void *device,
                                 void *stream,
                                 size_t *handle,
                                 struct cclkit_error *error);
  /**
   * Runs sends and receives together, as an NCCL group does, so that none waits for another.
   * Transfers with one peer in one direction keep their order. Each also matches a plain
   * `send` or `recv` of the peer.
   */
  cclkit_status (*batch)(void *device,
                         void *comm,
                         const struct cclkit_batch *call,
                         void *stream,
                         struct cclkit_error *error);
  /**
   * Gives the root the reduction of all inputs.
   */
  cclkit_collective_slot reduce;
  /**
   * Gives every rank the root's input.
   */
  cclkit_collective_slot broadcast;
  /**
   * Gives every rank all inputs.
   */
  cclkit_collective_slot all_gather;
  /**
   * Gives each rank its block of the reduction of all inputs.
   */
  cclkit_collective_slot reduce_scatter;
  /**
   * Gives each rank its block of every input.
   */
  cclkit_collective_slot all_to_all;
  /**
   * Gives each rank its block of every input, where blocks differ in size.
   */
  cclkit_status (*all_to_all_v)(void *device,
                                void *comm,
                                const struct cclkit_all_to_all_v *call,
                                void *stream,
                                struct cclkit_error *error);
  /**
   * Gives the root all inputs.
   */
  cclkit_collective_slot gather;
  /**
   * Gives each rank its block of the root's input.
   */
  cclkit_collective_slot scatter;
  /**
   * Makes the later work on `stream` wait until every rank's stream has reached its barrier.
   */
  cclkit_status (*barrier)(void *device, void *comm, void *stream, struct cclkit_error *error);
  /**
   * Ends the communicator's queued and blocked calls. It must not wait for a peer, or for a lock
   * that a stuck call holds. Each call that it interrupts must give an error: from the call
   * itself, from `stream_sync` or from `async_error`.
   *
   * The host calls it at most once for a communicator. Calls may still arrive after it: a call
   * that another thread had already begun, and `async_error`. So keep what they need until the
   * communicator is destroyed.
   */
  cclkit_comm_slot abort;
  /**
   * Returns the error that the communicator has met in the background, or success if there is
   * none. It must not block.
   */
  cclkit_comm_slot async_error;
  /**
   * Gives the device that the calling thread has selected in the vendor's runtime, as
   * `cudaGetDevice` does. The device is unknown if the thread has selected none, or if the
   * runtime has no current device.
   *
   * Since 1.1. In C, set `current->index`, where `CCLKIT_UNKNOWN` means unknown.
   */
  cclkit_current_device_slot current_device;
  /**
   * Selects the calling thread's device, as `cudaSetDevice` does. The suite uses it to check
   * that no other function changes the selection.
   *
   * Since 1.1. In C, the device is `current->index`.
   */
  cclkit_current_device_slot select_device;
  /**
   * Says whether `stream` is being captured. The host asks before every call, so it must be
   * fast.
   *
   * Since 1.1. In C, set `capture->is_capturing` to 1 if it is.
   */
  cclkit_capture_slot capture_status;
  /**
   * Starts to capture `stream`. Only the suite uses it, because frameworks call the vendor's
   * runtime themselves.
   *
   * Since 1.1.
   */
  cclkit_capture_slot begin_capture;
  /**
   * Ends the capture that this thread has begun, and gives a graph that is ready to launch.
   *
   * Since 1.1. In C, set `capture->graph`.
   */
  cclkit_capture_slot end_capture;
  /**
   * Enqueues the captured work on `stream`, which can differ from the stream that was captured.
   *
   * Since 1.1. In C, the graph is `capture->graph`.
   */
  cclkit_capture_slot launch_graph;
  /**
   * A graph is captured work, as in CUDA. `end_capture` creates it. The host may destroy
   * it before its launches have finished.
   *
   * Since 1.1. In C, this slot destroys `capture->graph`.
   */
  cclkit_status (*destroy_graph)(void *device,
                                 const struct cclkit_capture *capture,
                                 struct cclkit_error *error);
  /**
   * Keeps an object of the host alive, as a CUDA user object does, for the graph into which
   * `stream` is being captured. Release the object, from any thread, after the graph has been
   * destroyed and its launches have finished. The object holds the communicator and the host's
   * temporary memory.
   *
   * Without this function, a program must destroy its graphs before their communicators.
   *
   * Since 1.1. In C, release the object with `retain->release(retain->context)`, exactly once,
   * even if this slot fails.
   */
  cclkit_status (*retain_in_graph)(void *device,
                                   void *stream,
                                   const struct cclkit_retain *retain,
                                   struct cclkit_error *error);
  /**
   * Prepares a range of device memory for the communicator's calls, as `ncclCommRegister` does.
   * You choose the number that is returned as the registration's handle. Registering is a hint
   * for this rank: it waits for no peer, and changes no result.
   *
   * The range is not empty, and stays allocated while it is registered. Ranges may overlap or
   * repeat. Any thread may call this function at any time, even during another call. Destroying
   * the communicator ends the remaining registrations.
   *
   * Since 1.1. In C, set `registration->handle`.
   */
  cclkit_registration_slot register_buffer;
  /**
   * Ends one registration. The handle came from `register_buffer` on the same
   * communicator, and is not used again. The memory may then be freed, and its address may be
   * reused.
   *
   * Since 1.1.
   */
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
   * Logs a message at a `CCLKIT_LOG_*` level, from any thread. `target` names its source.
   */
  void (*log)(uint32_t level, const char *target, const char *message);
  /**
   * The most detailed level that is shown.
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
