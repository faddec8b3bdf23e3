/* About the most that the hardware allows: all_reduce of two ranks with no check, time-out or
 * sleep. With -DSHARED_BUFFERS, each rank can reach the other's buffers. */
#include "library.h"

#include <stdatomic.h>
#include <string.h>
#ifdef __AVX__
#include <immintrin.h>
#endif

enum { KIB = 1024, MIB = KIB * KIB, INLINE = 14, PIECE = 128 * KIB / sizeof(float), SLOTS = 4 };

struct slot {
    _Alignas(128) atomic_long step;
    float few[INLINE];
    _Alignas(128) float many[PIECE];
};

static struct slot *own, *peer;
static struct buffers theirs;
static long step;

static void share(size_t bytes, void *mine, void *other) {
    MPI_Win window;
    MPI_Aint size;
    int unit;
    MPI_Win_allocate_shared(bytes + 4096, 1, MPI_INFO_NULL, MPI_COMM_WORLD, mine, &window);
    MPI_Win_shared_query(window, 1 - rank, &size, &unit, other);
    *(size_t *)mine += -*(size_t *)mine % 4096;
    *(size_t *)other += -*(size_t *)other % 4096;
    memset(*(void **)mine, 0, bytes);
}

void join(struct buffers *buffers, size_t bytes) {
    require(ranks == 2, "having two ranks");
    share(SLOTS * sizeof(struct slot), &own, &peer);
#ifdef SHARED_BUFFERS
    share(bytes, &buffers->input, &theirs.input);
    share(bytes, &buffers->output, &theirs.output);
#endif
}

static void meet(void) {
    atomic_store_explicit(&own[step % SLOTS].step, step + 1, memory_order_release);
    while (atomic_load_explicit(&peer[step % SLOTS].step, memory_order_acquire) <= step) {}
    step++;
}

static void add(float *restrict out, const float *one, const float *other, int count) {
    for (int index = 0; index < count; index++) out[index] = one[index] + other[index];
}

static void through_slots(const float *send, float *recv, int count) {
    for (int at = 0; at < count; at += PIECE) {
        int length = count - at < PIECE ? count - at : PIECE, turn = step % SLOTS;
        memcpy(count <= INLINE ? own[turn].few : own[turn].many, send + at, length * sizeof(float));
        meet();
        add(recv + at, send + at, count <= INLINE ? peer[turn].few : peer[turn].many, length);
    }
}

/* Adds this rank's half, and writes it to both outputs. */
static void in_halves(const float *send, float *recv, int count) {
    int at = rank * (count / 2), end = at + count / 2;
#ifdef __AVX__
    for (; count * sizeof(float) >= 16 * MIB && at < end; at += 8) {
        __m256 sum = _mm256_load_ps(send + at) + _mm256_load_ps(theirs.input + at);
        _mm256_stream_ps(recv + at, sum);
        _mm256_stream_ps(theirs.output + at, sum);
    }
    _mm_sfence();
#endif
    for (; at < end; at++) recv[at] = theirs.output[at] = send[at] + theirs.input[at];
}

void call(enum kind kind, const float *send, float *recv, int count) {
    if (!theirs.input || count <= INLINE) return through_slots(send, recv, count);
    meet();
    if (count * sizeof(float) <= 2 * MIB) add(recv, send, theirs.input, count);
    else in_halves(send, recv, count);
    meet();
}
