// Graphs for `torch.accelerator.Graph`, and the few kernels that they can hold.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include "runtime.h"

// Does `out = self + alpha * other`, `self - alpha * other` or `self * other` on dense floats with the
// plugin's own kernels, if the stream is being captured. Returns whether it did.
inline bool capture_kernel(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
    const auto &[name, overload] = op.operator_name();
    bool multiplies = name == "aten::mul";
    runtime::Stream on = runtime::current_stream(runtime::current_device);
    if (overload != "out" || !(multiplies || name == "aten::add" || name == "aten::sub") || !runtime::is_capturing(on)) return false;
    auto arguments = torch::jit::pop(*stack, multiplies ? 3 : 4);
    at::Tensor self = arguments[0].toTensor(), other = arguments[1].toTensor(), out = arguments.back().toTensor();
    for (const at::Tensor &tensor : {self, other, out})
        TORCH_CHECK(!tensor.is_cpu() && tensor.is_contiguous() && tensor.scalar_type() == at::kFloat && tensor.sizes() == self.sizes(),
                    "the device captures ", name, " only on dense floats of one shape");
    double alpha = multiplies ? 1 : arguments[2].toScalar().toDouble() * (name == "aten::sub" ? -1 : 1);
    at::Tensor term = other.new_empty(other.sizes());
    size_t count = out.numel();
    cclkit_scale scale{sizeof scale, term.data_ptr(), other.data_ptr(), count, alpha, CCLKIT_DTYPE_F32};
    runtime::check(runtime::plugin->scale(on.device, &scale, on.handle, &runtime::errors));
    if (out.data_ptr() != self.data_ptr()) runtime::copy(out.get_device(), CCLKIT_COPY_ON_DEVICE, out.data_ptr(), self.data_ptr(), out.nbytes());
    uint32_t fold_op = multiplies ? CCLKIT_OP_PROD : CCLKIT_OP_SUM;
    cclkit_reduce_local fold{sizeof fold, out.data_ptr(), term.data_ptr(), count, CCLKIT_DTYPE_F32, fold_op};
    runtime::check(runtime::plugin->reduce_local(on.device, &fold, on.handle, &runtime::errors));
    stack->push_back(out);
    return true;
}

#if __has_include(<ATen/core/GraphImplInterface.h>)
#include <ATen/core/GraphImplInterface.h>

class Graph : public at::GraphImplInterface {
    runtime::Stream captured{};
    cclkit_capture graph{sizeof graph};

    void call(cclkit_capture_slot slot, runtime::Stream on) { runtime::check(slot(on.device, on.handle, &graph, &runtime::errors)); }

public:
    explicit Graph(const at::GraphImplArgs &) {}
    ~Graph() override { reset(); }

    void capture_begin(at::MempoolId_t, at::GraphCaptureMode) override {
        call(runtime::plugin->begin_capture, captured = runtime::current_stream(runtime::current_device));
    }
    void capture_end() override { call(runtime::plugin->end_capture, captured); }
    void replay() override { call(runtime::plugin->launch_graph, runtime::current_stream(runtime::current_device)); }
    void reset() override {
        if (graph.graph) runtime::plugin->destroy_graph(captured.device, &graph, &runtime::errors);
        graph.graph = nullptr;
    }
    void instantiate() override {}
    at::MempoolId_t pool() const override { return {0, 0}; }
    void enable_debug_mode() override {}
    void debug_dump(const std::string &) override {}
};

inline void register_graphs() {
    at::GraphImplRegistry()->Register(c10::DeviceTypeName(c10::DeviceType::PrivateUse1, false),
                                      [](at::GraphImplArgs arguments) { return std::make_unique<Graph>(arguments); });
}
#else
inline void register_graphs() {}
#endif
