/* The CUDA runtime's calls over the driver's, which the stand-in for NCCL has. The two share their
 * handles, their flags and the code for "not ready". */
#include <stddef.h>

typedef void *Handle;

int cuInit(unsigned), cuDeviceGetCount(int *), cuDevicePrimaryCtxRetain(Handle *, int), cuCtxSetCurrent(Handle);
int cuMemAlloc_v2(Handle *, size_t), cuMemFree_v2(Handle);
int cuMemcpyHtoDAsync_v2(Handle, Handle, size_t, Handle), cuMemcpyDtoHAsync_v2(Handle, Handle, size_t, Handle),
    cuMemcpyDtoDAsync_v2(Handle, Handle, size_t, Handle);
int cuStreamCreate(Handle *, unsigned), cuStreamDestroy_v2(Handle), cuStreamQuery(Handle),
    cuStreamWaitEvent(Handle, Handle, unsigned);
int cuEventCreate(Handle *, unsigned), cuEventRecord(Handle, Handle), cuEventQuery(Handle), cuEventDestroy_v2(Handle);
int cuStreamBeginCapture_v2(Handle, int), cuStreamEndCapture(Handle, Handle *), cuGraphDestroy(Handle);
int cuStreamIsCapturing(Handle, int *), cuThreadExchangeStreamCaptureMode(int *);
int cuGraphInstantiateWithFlags(Handle *, Handle, unsigned long long), cuGraphLaunch(Handle, Handle),
    cuGraphExecDestroy(Handle);

enum { INVALID_DIRECTION = 21 };

static _Thread_local int current;

int cudaGetDeviceCount(int *count) { return cuInit(0) ?: cuDeviceGetCount(count); }
int cudaGetDevice(int *device) { *device = current; return 0; }

int cudaSetDevice(int device) {
    Handle context;
    return cuDevicePrimaryCtxRetain(&context, current = device) ?: cuCtxSetCurrent(context);
}

int cudaMemcpyAsync(Handle dst, Handle src, size_t bytes, int kind, Handle stream) {
    switch (kind) {
        case 1: return cuMemcpyHtoDAsync_v2(dst, src, bytes, stream);
        case 2: return cuMemcpyDtoHAsync_v2(dst, src, bytes, stream);
        case 3: return cuMemcpyDtoDAsync_v2(dst, src, bytes, stream);
    }
    return INVALID_DIRECTION;
}

int cudaMalloc(Handle *memory, size_t bytes) { return cuMemAlloc_v2(memory, bytes); }
int cudaFree(Handle memory) { return cuMemFree_v2(memory); }
int cudaStreamCreateWithFlags(Handle *stream, unsigned flags) { return cuStreamCreate(stream, flags); }
int cudaStreamDestroy(Handle stream) { return cuStreamDestroy_v2(stream); }
int cudaStreamQuery(Handle stream) { return cuStreamQuery(stream); }
int cudaStreamWaitEvent(Handle stream, Handle event, unsigned flags) { return cuStreamWaitEvent(stream, event, flags); }
int cudaEventCreateWithFlags(Handle *event, unsigned flags) { return cuEventCreate(event, flags); }
int cudaEventRecord(Handle event, Handle stream) { return cuEventRecord(event, stream); }
int cudaEventQuery(Handle event) { return cuEventQuery(event); }
int cudaEventDestroy(Handle event) { return cuEventDestroy_v2(event); }
int cudaStreamBeginCapture(Handle stream, int mode) { return cuStreamBeginCapture_v2(stream, mode); }
int cudaStreamEndCapture(Handle stream, Handle *graph) { return cuStreamEndCapture(stream, graph); }
int cudaGraphDestroy(Handle graph) { return cuGraphDestroy(graph); }
int cudaStreamIsCapturing(Handle stream, int *status) { return cuStreamIsCapturing(stream, status); }
int cudaThreadExchangeStreamCaptureMode(int *mode) { return cuThreadExchangeStreamCaptureMode(mode); }
int cudaGraphInstantiateWithFlags(Handle *made, Handle graph, unsigned long long flags) {
    return cuGraphInstantiateWithFlags(made, graph, flags);
}
int cudaGraphLaunch(Handle graph, Handle stream) { return cuGraphLaunch(graph, stream); }
int cudaGraphExecDestroy(Handle graph) { return cuGraphExecDestroy(graph); }
