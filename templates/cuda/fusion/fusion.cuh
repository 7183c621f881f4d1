#pragma once

// What a fusion consists of. Each file in ../fusions/ defines one, and the build enters it in the engine's table by the file's name.
// For my-op.cu:
//
//     struct my_op : fusion { static bool is_anchor(const ggml_tensor * node); ... };
//     extern const fusion_kind my_op_fusion = kind_of<my_op>();

#include "../launch.cuh"
#include "subgraph.cuh"

#include <memory>

namespace ggml_ternary {

struct fusion {
    virtual ~fusion() = default;

    // The pattern: claims the anchor and the nodes around it, and marks the outputs. It runs before allocation too, so it must
    // not look at addresses. It should not depend on the batch size, since a change in the order of nodes costs a new allocation.
    virtual bool match(subgraph & nodes, const ggml_tensor * anchor) = 0;

    // Describes the claimed nodes to the kernels, and launches those. False, with nothing launched, if they do not suit.
    virtual bool launch(launch_queue & queue) const = 0;
};

struct fusion_kind {
    bool (*is_anchor)(const ggml_tensor * node); // a quick test, which every node of a graph gets
    std::unique_ptr<fusion> (*create)();
};

template <typename T>
constexpr fusion_kind kind_of() {
    return { T::is_anchor, []() -> std::unique_ptr<fusion> { return std::make_unique<T>(); } };
}

} // namespace ggml_ternary
