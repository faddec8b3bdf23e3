// Devices, streams and events, as a vendor's runtime has them. They are those of a cclkit plugin.
#pragma once

#include <c10/util/Exception.h>
#include <cclkit_adaptor.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>

namespace runtime {

constexpr int DEVICES = 8;
// Stream 0 is a device's default. The next ones are a pool, as CUDA's are. On sim, the last takes a
// long time over everything.
constexpr int POOLED = 32, SLOW = POOLED + 1;
constexpr uint64_t FOREVER_NS = 300'000'000'000;

inline const cclkit_adaptor *plugin;
inline thread_local int current_device = 0, current_streams[DEVICES];
inline thread_local std::string last_error;
inline cclkit_error errors{sizeof errors, [](cclkit_error *, int64_t, const char *text, const char *) { last_error = text; }};

inline void check(cclkit_status status) { TORCH_CHECK(status == CCLKIT_OK, "the device says: ", last_error); }

struct Stream {
    void *device, *handle;
};

inline Stream stream(int index, int id) {
    static std::mutex lock;
    static auto &devices = *new std::map<std::pair<int, bool>, void *>;
    static auto &streams = *new std::map<std::pair<int, int>, void *>;
    std::lock_guard guard(lock);
    void *&device = devices[{index, id == SLOW}], *&handle = streams[{index, id}];
    if (!device) {
        const char *keys[] = {"methods", "delay_one_in", "delay_us"}, *values[] = {"all", "1", "400000"};
        bool is_sim = std::string(plugin->name) == "sim";
        cclkit_options options{sizeof options, !is_sim ? 0u : id == SLOW ? 3u : 1u, keys, values};
        cclkit_open request{sizeof request, &options, uint32_t(index), CCLKIT_UNKNOWN};
        check(plugin->open(&request, &device, &errors));
    }
    if (!handle) check(plugin->create_stream(device, &handle, &errors));
    return {device, handle};
}

inline Stream current_stream(int index) { return stream(index, current_streams[index]); }

inline bool is_capturing(Stream on) {
    cclkit_capture capture{sizeof capture};
    // A plugin that cannot tell has no capture either.
    return plugin->capture_status(on.device, on.handle, &capture, &errors) == CCLKIT_OK && capture.is_capturing;
}

inline int pooled_stream() {
    static std::atomic<int> taken;
    TORCH_CHECK(!std::getenv("SIM_MAKES_NO_STREAMS"), "the device makes no streams");
    return 1 + taken++ % POOLED;
}

// The end of the work that is on a stream when it is made.
class Event {
    void *device, *handle;

public:
    explicit Event(Stream on) : device(on.device) { check(plugin->record_event(device, on.handle, &handle, &errors)); }
    Event(const Event &) = delete;
    ~Event() { plugin->destroy_event(device, handle); }

    bool has_passed(uint64_t limit_ns = 0) const {
        uint32_t done;
        check(plugin->event_sync(device, handle, limit_ns, &done, &errors));
        return done;
    }
    void synchronize() const { TORCH_CHECK(has_passed(FOREVER_NS), "the stream hangs"); }
    void hold(Stream later) const { check(plugin->event_hold(device, handle, later.handle, &errors)); }
};

inline void copy(int index, uint32_t kind, void *dst, const void *src, size_t bytes) {
    cclkit_memcpy request{sizeof request, dst, src, bytes, kind};
    Stream on = current_stream(index);
    check(plugin->copy(on.device, &request, on.handle, &errors));
}

}  // namespace runtime
