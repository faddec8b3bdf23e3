// A caching allocator with CUDA's rule: a freed block goes at once to the next tensor of the stream
// that it was allocated on, and waits only for the other streams that `record_stream` has named.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include <future>
#include <list>
#include <set>
#include <unordered_map>

#include "runtime.h"

class CachingAllocator : public c10::DeviceAllocator {
    static constexpr size_t GRAIN = 512;

    struct Block {
        void *memory;
        int device, stream;
        size_t bytes;
        std::set<int> other_streams;
        std::list<runtime::Event> other_uses;
        // A graph may use it at any time, so it is never given out again.
        bool is_in_graph = false;
    };

    std::mutex lock;
    std::unordered_map<void *, Block> in_use;
    // By device, stream and size, with the one that was freed last in front.
    std::map<std::tuple<int, int, size_t>, std::list<Block>> cached;

    static void release(void *memory) {
        CachingAllocator &own = get();
        std::lock_guard guard(own.lock);
        Block block = std::move(own.in_use.extract(memory).mapped());
        if (block.is_in_graph) return;
        try {
            for (int stream : std::exchange(block.other_streams, {})) block.other_uses.emplace_back(runtime::stream(block.device, stream));
        } catch (const c10::Error &) {
            // The device has failed, so the block is never used again.
            return;
        }
        own.cached[{block.device, block.stream, block.bytes}].push_front(std::move(block));
    }

    Block take(int device, int stream, size_t bytes) {
        void *memory;
        auto alloc = [&] { runtime::check(runtime::plugin->alloc(runtime::stream(device, 0).device, bytes, &memory, &runtime::errors)); };
        if (runtime::is_capturing(runtime::stream(device, stream))) {
            // The capturing thread may not allocate. CUDA's allocator relaxes that rule instead.
            std::async(std::launch::async, alloc).get();
            return {memory, device, stream, bytes, {}, {}, true};
        }
        auto &blocks = cached[{device, stream, bytes}];
        for (auto block = blocks.begin(); block != blocks.end(); ++block) {
            block->other_uses.remove_if([](auto &use) { return use.has_passed(); });
            if (!block->other_uses.empty()) continue;
            Block found = std::move(*block);
            blocks.erase(block);
            return found;
        }
        alloc();
        return {memory, device, stream, bytes};
    }

public:
    static CachingAllocator &get() {
        static auto &only = *new CachingAllocator;
        return only;
    }

    c10::DataPtr allocate(size_t bytes) override {
        int index = runtime::current_device;
        c10::Device device(c10::DeviceType::PrivateUse1, index);
        if (!bytes) return {nullptr, device};
        std::lock_guard guard(lock);
        Block block = take(index, runtime::current_streams[index], (bytes + GRAIN - 1) / GRAIN * GRAIN);
        void *memory = block.memory;
        in_use.emplace(memory, std::move(block));
        return {memory, memory, release, device};
    }

    void recordStream(const c10::DataPtr &memory, c10::Stream stream) override {
        std::lock_guard guard(lock);
        auto found = in_use.find(memory.get());
        if (found != in_use.end() && found->second.stream != stream.id()) found->second.other_streams.insert(stream.id());
    }

    c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex device) override {
        std::lock_guard guard(lock);
        c10::CachingDeviceAllocator::DeviceStats stats;
        for (auto &[memory, block] : in_use) stats.allocated_bytes[0].current += block.device == device ? block.bytes : 0;
        return stats;
    }

    void copy_data(void *dst, const void *src, size_t bytes) const override {
        runtime::copy(runtime::current_device, CCLKIT_COPY_ON_DEVICE, dst, src, bytes);
    }
    bool initialized() override { return true; }
    void emptyCache(c10::MempoolId_t) override {}
    void resetAccumulatedStats(c10::DeviceIndex) override {}
    void resetPeakStats(c10::DeviceIndex) override {}
};
