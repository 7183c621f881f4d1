#include "engine.cuh"
#include "fusion.cuh"
#include "schedule.cuh"

#include <optional>
#include <utility>

namespace ggml_ternary {

#define TERNARY_FUSION(name) extern const fusion_kind name;
#include "fusion-table.inc"
#undef TERNARY_FUSION

static const std::vector<const fusion_kind *> fusion_table = {
#define TERNARY_FUSION(name) &name,
#include "fusion-table.inc"
#undef TERNARY_FUSION
};

// llama.cpp cuts a long CUDA graph into chunks of so many nodes, so that the GPU starts while the host launches the rest.
// It can cut only between two calls of run().
constexpr int MAX_NODES_IN_A_RUN = 512;

static bool has_fusions(const ggml_cgraph * graph) {
    static const char * disabled = getenv("GGML_CUDA_DISABLE_FUSION");
    return !(disabled && atoi(disabled)) && std::any_of(graph->nodes, graph->nodes + graph->n_nodes, is_ternary_product);
}

// One kind of fusion at one anchor, and what its pattern has matched there.
struct candidate {
    const fusion_kind *     kind;
    const ggml_tensor *     anchor;
    std::unique_ptr<fusion> found;
    std::optional<subgraph> nodes; // empty until it is tried
    int                     begin = 0;

    // Matches among the nodes from `first` on.
    void match(const indexed_graph & graph, const int first) {
        found = kind->create();
        nodes.emplace(graph, graph.position(anchor), first);
        if (!found->match(*nodes, anchor)) {
            found.reset();
        }
        begin = nodes->begin();
    }
};

static std::vector<candidate> find_candidates(const indexed_graph & graph) {
    std::vector<candidate> candidates;
    for (int i = 0; i < graph.size(); ++i) {
        for (const fusion_kind * kind : fusion_table) {
            if (!is_idle(graph.node(i)) && graph.position(graph.node(i)) == i && kind->is_anchor(graph.node(i))) {
                candidates.push_back({ kind, graph.node(i), nullptr, std::nullopt });
            }
        }
    }
    return candidates;
}

bool prepare_graph(ggml_cgraph * cgraph, const tensor_keeper & keep) {
    if (!has_fusions(cgraph)) {
        return false;
    }

    indexed_graph graph(cgraph);
    for (candidate & each : find_candidates(graph)) {
        // If the nodes cannot be fused, the pattern may still match without the first of them.
        each.match(graph, 0);
        while (each.found && !(each.nodes->is_closed() && (each.nodes->is_contiguous() || gather(graph, *each.nodes)))) {
            each.match(graph, each.begin + 1);
        }
        if (!each.found) {
            continue;
        }
        ggml_tensor * last = graph.node(each.nodes->end() - 1);
        each.nodes->for_each_input([&](const ggml_tensor * input, const ggml_tensor *) {
            if (!storage_of(input)->buffer && !each.nodes->may_be_overwritten(input)) {
                keep(const_cast<ggml_tensor *>(storage_of(input)), last);
            }
        });
    }
    return true;
}

// Finds the fusions of an allocated graph, from its start to its end.
class fusion_matcher {
  public:
    const indexed_graph graph;

    explicit fusion_matcher(const ggml_cgraph * cgraph) : graph(cgraph), candidates(find_candidates(graph)) {}

    // Those that start at this node and pass every check, the longest first. `first` must not decrease from call to call.
    std::vector<const candidate *> starting_at(const int first) {
        while (passed < candidates.size() && graph.position(candidates[passed].anchor) < first) {
            ++passed;
        }

        std::vector<const candidate *> starting;
        for (size_t i = passed; i < candidates.size() && graph.position(candidates[i].anchor) <= first + PATTERN_REACH; ++i) {
            candidate & each = candidates[i];
            if (!each.nodes || (each.found && each.begin < first)) {
                each.match(graph, first);
            }
            if (each.found && each.begin == first && each.nodes->is_contiguous() && each.nodes->is_closed() &&
                !each.nodes->has_aliasing()) {
                starting.push_back(&each);
            }
        }
        std::stable_sort(starting.begin(), starting.end(),
                         [](const auto * a, const auto * b) { return a->nodes->end() > b->nodes->end(); });
        return starting;
    }

  private:
    std::vector<candidate> candidates; // in the order of their anchors
    size_t                 passed = 0;
};

// llama.cpp's vector attention kernel is compiled to read the query ahead of its PDL wait, and its rope kernels trigger ahead of
// their writes. Gathering a fusion can put them in a row. This kernel goes between them: it waits, and never triggers.
static __global__ void ternary_fence(const pdl_trigger) {
    ggml_cuda_pdl_sync();
}

fused_graph::fused_graph(ggml_backend_cuda_context & ctx, const ggml_cgraph * graph) : ctx(ctx), graph(graph) {}

fused_graph::~fused_graph() = default;

int fused_graph::run(const int first) {
    if (!std::exchange(is_inspected, true) && has_fusions(graph)) {
        matcher = std::make_unique<fusion_matcher>(graph);
    }
    if (!matcher) {
        return 0;
    }

    launch_queue queue(ctx);

    int done = first;
    int next = first;
    while (next < graph->n_nodes && done - first < MAX_NODES_IN_A_RUN) {
        if (is_idle(graph->nodes[next])) {
            ++next;
            continue;
        }
        const auto starting = matcher->starting_at(next);
        const auto launched =
            std::find_if(starting.begin(), starting.end(), [&](const candidate * each) { return each->found->launch(queue); });
        if (launched == starting.end()) {
            break;
        }
        queue.expire_scratch();
        done = next = (*launched)->nodes->end();
    }
    if (done > first) {
        after_ours = next;
    } else if (graph->nodes[first]->op == GGML_OP_FLASH_ATTN_EXT && first != after_ours && queue.device().cc >= GGML_CUDA_CC_HOPPER) {
        queue.launch(ternary_fence, 1, 1, 0);
    }
    return done - first;
}

} // namespace ggml_ternary
