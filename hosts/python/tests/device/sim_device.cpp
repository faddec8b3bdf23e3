// A PyTorch device on the memory and streams of a cclkit plugin. Copies are asynchronous, and every
// other kernel runs on the CPU between two copies.

#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "allocator.h"
#include "graph.h"

namespace {

using runtime::Event;

constexpr auto TYPE = c10::DeviceType::PrivateUse1;
CachingAllocator &allocator = CachingAllocator::get();

struct Guard : c10::impl::DeviceGuardImplInterface {
    static int index_of(c10::Device device) { return device.has_index() ? device.index() : runtime::current_device; }
    static c10::Stream named(c10::Device device, int id) { return c10::Stream(c10::Stream::UNSAFE, c10::Device(TYPE, index_of(device)), id); }
    static runtime::Stream own(const c10::Stream &stream) { return runtime::stream(stream.device_index(), stream.id()); }

    c10::DeviceType type() const override { return TYPE; }
    c10::DeviceIndex deviceCount() const noexcept override { return runtime::DEVICES; }
    c10::Device getDevice() const override { return c10::Device(TYPE, runtime::current_device); }
    c10::Device exchangeDevice(c10::Device device) const override { return c10::Device(TYPE, std::exchange(runtime::current_device, index_of(device))); }
    void setDevice(c10::Device device) const override { exchangeDevice(device); }
    void uncheckedSetDevice(c10::Device device) const noexcept override { exchangeDevice(device); }

    c10::Stream getStream(c10::Device device) const override { return named(device, runtime::current_streams[index_of(device)]); }
    c10::Stream getDefaultStream(c10::Device device) const override { return named(device, 0); }
    c10::Stream getNewStream(c10::Device device, int) const override { return named(device, runtime::pooled_stream()); }
    c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override { return getNewStream(device, 0); }
    c10::Stream exchangeStream(c10::Stream stream) const override {
        return named(stream.device(), std::exchange(runtime::current_streams[stream.device_index()], stream.id()));
    }
    bool queryStream(const c10::Stream &stream) const override { return Event(own(stream)).has_passed(); }
    void synchronizeStream(const c10::Stream &stream) const override { Event(own(stream)).synchronize(); }
    void recordDataPtrOnStream(const c10::DataPtr &memory, const c10::Stream &stream) const override { allocator.recordStream(memory, stream); }

    // These three override only in the releases that have them.
    virtual bool isStreamCapturing(const c10::Stream &stream) const { return runtime::is_capturing(own(stream)); }
    virtual void waitStream(const c10::Stream &waiter, const c10::Stream &source) const { Event(own(source)).hold(own(waiter)); }
    virtual void *getStreamNativeHandle(const c10::Stream stream) const {
        size_t handle;
        runtime::Stream on = own(stream);
        runtime::check(runtime::plugin->stream_handle(on.device, on.handle, &handle, &runtime::errors));
        return reinterpret_cast<void *>(handle);
    }

    void record(void **event, const c10::Stream &stream, c10::DeviceIndex, c10::EventFlag) const override {
        destroyEvent(std::exchange(*event, new Event(own(stream))), 0);
    }
    void block(void *event, const c10::Stream &stream) const override {
        if (event) static_cast<Event *>(event)->hold(own(stream));
    }
    bool queryEvent(void *event) const override { return !event || static_cast<Event *>(event)->has_passed(); }
    void synchronizeEvent(void *event) const override {
        if (event) static_cast<Event *>(event)->synchronize();
    }
    void destroyEvent(void *event, c10::DeviceIndex) const noexcept override { delete static_cast<Event *>(event); }
};
C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

struct Hooks : at::PrivateUse1HooksInterface {
    bool isBuilt() const override { return true; }
    bool isAvailable() const override { return true; }
    bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }

    void resizePrivateUse1Bytes(const c10::Storage &storage, size_t bytes) const override {
        c10::DeviceGuard guard(storage.device());
        c10::DataPtr memory = allocator.allocate(bytes);
        if (size_t kept = std::min(bytes, storage.nbytes())) allocator.copy_data(memory.get(), storage.data(), kept);
        storage.set_data_ptr_noswap(std::move(memory));
        storage.set_nbytes(bytes);
    }
} hooks;

const c10::DispatchKeySet KEYS(c10::DispatchKey::PrivateUse1);
using Dtype = std::optional<at::ScalarType>;
using Layout = std::optional<at::Layout>;
using Place = std::optional<at::Device>;
using Format = std::optional<at::MemoryFormat>;

at::Tensor empty(at::IntArrayRef size, Dtype dtype, Layout, Place place, std::optional<bool>, Format format) {
    c10::OptionalDeviceGuard guard(place);
    return at::detail::empty_generic(size, &allocator, KEYS, c10::dtype_or_default(dtype), format);
}

at::Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride, Dtype dtype, Layout, Place place, std::optional<bool>) {
    c10::OptionalDeviceGuard guard(place);
    return at::detail::empty_strided_generic(size, stride, &allocator, KEYS, c10::dtype_or_default(dtype));
}

const at::Tensor &resize(const at::Tensor &self, at::IntArrayRef size, Format) {
    if (self.sizes() == size) return self;
    self.unsafeGetTensorImpl()->set_sizes_contiguous(size);
    size_t bytes = self.storage_offset() * self.itemsize() + self.nbytes();
    if (bytes > self.storage().nbytes()) hooks.resizePrivateUse1Bytes(self.storage(), bytes);
    return self;
}

void record_stream(at::Tensor &self, at::Stream stream) { allocator.recordStream(self.storage().data_ptr(), stream); }

size_t extent(const at::Tensor &tensor) {
    return at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
}

at::Tensor host_twin(const at::Tensor &tensor, bool with_values) {
    at::Tensor twin = at::detail::empty_strided_cpu(tensor.sizes(), tensor.strides(), tensor.scalar_type());
    if (with_values) {
        runtime::copy(tensor.get_device(), CCLKIT_COPY_TO_HOST, twin.data_ptr(), tensor.data_ptr(), extent(tensor));
        Event(runtime::current_stream(tensor.get_device())).synchronize();
    }
    return twin;
}

// A copy reads the host's memory when it runs, so that is kept until then.
void upload(const at::Tensor &twin, const at::Tensor &dst) {
    static std::mutex lock;
    static auto &sources = *new std::list<std::pair<Event, at::Tensor>>;
    runtime::copy(dst.get_device(), CCLKIT_COPY_TO_DEVICE, dst.data_ptr(), twin.data_ptr(), extent(dst));
    std::lock_guard guard(lock);
    sources.remove_if([](auto &source) { return source.first.has_passed(); });
    sources.emplace_back(runtime::current_stream(dst.get_device()), twin);
}

at::Tensor copy_from(const at::Tensor &src, const at::Tensor &dst, bool) {
    if (!dst.numel()) return dst;
    bool is_alike = src.sizes() == dst.sizes() && src.dtype() == dst.dtype() && src.device() == dst.device();
    if (dst.is_cpu()) {
        dst.copy_(host_twin(src, true));
    } else if (is_alike && src.is_contiguous() && dst.is_contiguous()) {
        if (src.data_ptr() != dst.data_ptr()) runtime::copy(dst.get_device(), CCLKIT_COPY_ON_DEVICE, dst.data_ptr(), src.data_ptr(), dst.nbytes());
    } else {
        at::Tensor twin = host_twin(dst, !dst.is_non_overlapping_and_dense());
        upload(twin.copy_(src.is_cpu() ? src : host_twin(src, true)), dst);
    }
    return dst;
}

at::Tensor copy_from_and_resize(const at::Tensor &src, const at::Tensor &dst) {
    return copy_from(src, resize(dst, src.sizes(), {}), false);
}

void on_cpu(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
    if (!capture_kernel(op, stack)) at::native::cpu_fallback(op, stack, true);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
    library.impl("empty.memory_format", empty);
    library.impl("empty_strided", empty_strided);
    library.impl("resize_", resize);
    library.impl("_has_compatible_shallow_copy_type", [](const at::Tensor &, const at::Tensor &) { return true; });
    library.impl("record_stream", record_stream);
    library.impl("_copy_from", copy_from);
    library.impl("_copy_from_and_resize", copy_from_and_resize);
    library.impl("as_strided", at::native::as_strided_tensorimpl);
    library.impl("view", at::native::view);
    library.impl("view_as_real", at::native::view_as_real);
    library.impl("view_as_complex", at::native::view_as_complex);
    library.impl("_reshape_alias", at::native::_reshape_alias);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
    library.fallback(torch::CppFunction::makeFromBoxedFunction<on_cpu>());
}

extern "C" {

void start(decltype(cclkit_plugin_entry) *entry) {
    static const cclkit_host host{sizeof host, CCLKIT_ABI_MAJOR, CCLKIT_ABI_MINOR, [](uint32_t, const char *, const char *) {}, 0};
    runtime::plugin = entry(&host)->adaptors[0];
    c10::SetAllocator(TYPE, &allocator);
    at::RegisterPrivateUse1HooksInterface(&hooks);
    register_graphs();
}

void *current_stream_handle(int index) {
    Guard guard;
    return guard.getStreamNativeHandle(guard.getStream(c10::Device(TYPE, index)));
}
}
