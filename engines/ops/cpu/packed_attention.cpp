#include <ATen/ops/empty.h>

#include <algorithm>

#include "engines/ops/common/autograd.h"
#include "engines/ops/common/key_rows.h"
#include "engines/ops/cpu/cpu_ops.h"
#include "engines/ops/cpu/head_reader.h"
#include "engines/ops/cpu/recycler.h"
#include "engines/ops/cpu/rows.h"

namespace troupe::cpu {
namespace {

/// Query heads scored together. Larger blocks waste more work above the diagonal.
constexpr Index block_queries = 48;

/// Tokens of a segment whose queries are scored together, against the keys that any of them sees.
struct Block {
  Index first_row;
  Index tokens;
  Index queries;
  Index first_key;  ///< The start of a panel.
  Index keys;
};

/// A packed right operand of products, of which a block uses some rows or columns.
struct HeadPanels {
  Buffer buffer;
  Index depth = 0;

  void pack(const CpuKernels& kernels, Strided<const float> source, Index source_depth, Index columns) {
    depth = source_depth;
    kernels.pack(source, depth, columns, buffer.reserve(depth * whole_panels(columns)), depth * panel_width);
  }
};

struct Scratch {
  Buffer keys, values, queries, per_query, probabilities, d_scores, d_keys, d_values;
  HeadPanels keys_across, values_across, keys_down, values_down, per_query_down;
};

/// One segment and one key head. The backward pass recomputes the probabilities, so nothing is kept but the input.
class SegmentTask {
 public:
  SegmentTask(const CpuKernels& kernels, const AttentionInput& input, const Segment& segment,
              std::span<const Index> key_rows, Index kv_head)
      : kernels_(kernels),
        input_(input),
        reader_(kernels, input),
        shape_(input.shape),
        segment_(segment),
        key_rows_(key_rows),
        kv_head_(kv_head),
        dim_(shape_.head_dim),
        group_(shape_.queries_per_key()),
        context_(std::ssize(key_rows)),
        block_tokens_(std::max<Index>(1, block_queries / group_)),
        score_step_((ceil_div(context_, panel_width) | 1) * panel_width) {  // Odd, to spread over the cache's sets.
    float* const keys = scratch_.keys.reserve(context_ * dim_);
    float* const values = scratch_.values.reserve(context_ * dim_);
    for (Index key = 0; key < context_; ++key) {
      const Index ahead = row_of(std::min(key + 4, context_ - 1));
      prefetch(reader_.at(ahead, shape_.key_column(kv_head)), dim_);
      prefetch(reader_.at(ahead, shape_.value_column(kv_head)), dim_);
      reader_.rotate(reader_.at(row_of(key), shape_.key_column(kv_head)), row_of(key), 1, keys + key * dim_);
      std::copy_n(reader_.at(row_of(key), shape_.value_column(kv_head)), dim_, values + key * dim_);
    }
    if (kernels.bf16) {  // As the KV cache holds them.
      kernels.round(keys, context_ * dim_);
      kernels.round(values, context_ * dim_);
    }
    scratch_.keys_across.pack(kernels, {.data = keys, .row_step = 1, .column_step = dim_}, dim_, context_);
    scratch_.queries.reserve(block_tokens_ * group_ * dim_);
    scratch_.per_query.reserve(block_tokens_ * group_ * dim_);
    scratch_.probabilities.reserve(block_tokens_ * group_ * score_step_);
  }

  void forward(float* out) {
    scratch_.values_down.pack(kernels_, heads(scratch_.values), context_, dim_);
    for_each_block([&](const Block& block) {
      weigh_keys(scratch_.probabilities, scratch_.values_down, block);
      for (Index token = 0; token < block.tokens; ++token) {
        std::copy_n(scratch_.per_query.data() + token * group_ * dim_, group_ * dim_,
                    out + output_offset(block.first_row + token));
      }
    });
  }

  /// Writes the segment's own rows of `d_qkv`, and its ancestors' gradient as [rows, 2, head_dim].
  void backward(const float* d_out, float* d_qkv, float* d_prefix) {
    scratch_.values_across.pack(kernels_, {.data = scratch_.values.data(), .row_step = 1, .column_step = dim_}, dim_,
                                context_);
    scratch_.keys_down.pack(kernels_, heads(scratch_.keys), context_, dim_);
    scratch_.d_scores.reserve(block_tokens_ * group_ * score_step_);
    std::fill_n(scratch_.d_keys.reserve(context_ * dim_), context_ * dim_, 0.0F);
    std::fill_n(scratch_.d_values.reserve(context_ * dim_), context_ * dim_, 0.0F);
    for_each_block([&](const Block& block) { block_backward(block, d_out, d_qkv); });

    for (Index key = 0; key < context_; ++key) {
      const bool shared = key < context_ - segment_.rows;
      float* const d_row = d_qkv + row_of(key) * shape_.qkv_width();
      reader_.rotate(scratch_.d_keys.data() + key * dim_, row_of(key), -1,
                     shared ? d_prefix + 2 * key * dim_ : d_row + shape_.key_column(kv_head_));
      std::copy_n(scratch_.d_values.data() + key * dim_, dim_,
                  shared ? d_prefix + (2 * key + 1) * dim_ : d_row + shape_.value_column(kv_head_));
    }
  }

 private:
  [[nodiscard]] Index row_of(Index key) const { return key_rows_[key]; }

  [[nodiscard]] Index output_offset(Index row) const { return row * shape_.query_width() + kv_head_ * group_ * dim_; }
  [[nodiscard]] Strided<const float> heads(const Buffer& buffer) const {
    return {.data = buffer.data(), .row_step = dim_};
  }

  /// Calls `body` with each block's queries and probabilities in the scratch.
  template <class Body>
  void for_each_block(const Body& body) {
    for (Index first = 0; first < segment_.rows; first += block_tokens_) {
      const Index tokens = std::min(block_tokens_, segment_.rows - first);
      const Index position = context_ - segment_.rows + first;
      const Index first_key = input_.first_visible(position) / panel_width * panel_width;
      const Block block{.first_row = segment_.first_row + first,
                        .tokens = tokens,
                        .queries = tokens * group_,
                        .first_key = first_key,
                        .keys = position + tokens - first_key};
      reader_.gather_queries(block.first_row, tokens, kv_head_, scratch_.queries.data());
      score_keys(scratch_.queries, scratch_.keys_across, block, scratch_.probabilities);
      for (Index query = 0; query < block.queries; ++query) {
        float* const row = scratch_.probabilities.data() + query * score_step_;
        const Index begin = input_.first_visible(position + query / group_) - first_key;
        const Index end = position + query / group_ + 1 - first_key;
        std::fill_n(row, begin, 0.0F);
        kernels_.softmax(row + begin, end - begin, shape_.scale());
        std::fill(row + end, row + block.keys, 0.0F);
      }
      body(block);
    }
  }

  void block_backward(const Block& block, const float* d_out, float* d_qkv) {
    for (Index token = 0; token < block.tokens; ++token) {
      std::copy_n(d_out + output_offset(block.first_row + token), group_ * dim_,
                  scratch_.per_query.data() + token * group_ * dim_);
    }
    add_to_keys(scratch_.probabilities, scratch_.per_query, block, scratch_.d_values);
    score_keys(scratch_.per_query, scratch_.values_across, block, scratch_.d_scores);
    for (Index query = 0; query < block.queries; ++query) {
      kernels_.softmax_backward(scratch_.probabilities.data() + query * score_step_, block.keys, shape_.scale(),
                                scratch_.d_scores.data() + query * score_step_);
    }
    add_to_keys(scratch_.d_scores, scratch_.queries, block, scratch_.d_keys);
    weigh_keys(scratch_.d_scores, scratch_.keys_down, block);
    for (Index query = 0; query < block.queries; ++query) {
      const Index row = block.first_row + query / group_;
      reader_.rotate(scratch_.per_query.data() + query * dim_, row, -1,
                     d_qkv + row * shape_.qkv_width() + (kv_head_ * group_ + query % group_) * dim_);
    }
  }

  void multiply(BlockProduct product, const HeadPanels& right, Index offset = 0) const {
    product.b = right.buffer.data() + offset;
    product.b_panel_step = right.depth * panel_width;
    kernels_.multiply(product);
  }

  /// scores[queries, keys] = per_query[queries, dim] across[dim, keys]
  void score_keys(const Buffer& per_query, const HeadPanels& across, const Block& block, const Buffer& scores) const {
    multiply({.rows = block.queries,
              .columns = whole_panels(block.keys),
              .depth = dim_,
              .a = heads(per_query),
              .c = scores.data(),
              .c_row_step = score_step_},
             across, block.first_key * dim_);
  }

  /// The scratch's per_query[queries, dim] = scores[queries, keys] down[keys, dim]
  void weigh_keys(const Buffer& scores, const HeadPanels& down, const Block& block) const {
    multiply({.rows = block.queries,
              .columns = dim_,
              .depth = block.keys,
              .a = {.data = scores.data(), .row_step = score_step_},
              .c = scratch_.per_query.data(),
              .c_row_step = dim_},
             down, block.first_key * panel_width);
  }

  /// per_key[keys, dim] += scores[queries, keys]^T per_query[queries, dim]
  void add_to_keys(const Buffer& scores, const Buffer& per_query, const Block& block, const Buffer& per_key) {
    scratch_.per_query_down.pack(kernels_, heads(per_query), block.queries, dim_);
    multiply({.rows = block.keys,
              .columns = dim_,
              .depth = block.queries,
              .a = {.data = scores.data(), .row_step = 1, .column_step = score_step_},
              .c = per_key.data() + block.first_key * dim_,
              .c_row_step = dim_,
              .accumulate = true},
             scratch_.per_query_down);
  }

  static Scratch& thread_scratch() {
    thread_local Scratch scratch;
    return scratch;
  }

  const CpuKernels& kernels_;
  const AttentionInput& input_;
  HeadReader reader_;
  HeadShape shape_;
  Segment segment_;
  std::span<const Index> key_rows_;
  Index kv_head_;
  Index dim_;
  Index group_;
  Index context_;
  Index block_tokens_;
  Index score_step_;
  Scratch& scratch_ = thread_scratch();
};

at::Tensor packed_attention_backward(const CpuKernels& kernels, const AttentionInput& input,
                                     const std::vector<Segment>& segments, const at::Tensor& d_out) {
  const HeadShape& shape = input.shape;
  const Index dim = shape.head_dim;
  // Segments that share a prefix keep their gradients for it apart, to be added in a fixed order.
  std::vector<Index> starts{0};
  const KeyRows seen(segments);
  for (Index segment = 0; segment < std::ssize(segments); ++segment) {
    starts.push_back(starts.back() + std::ssize(seen.of(segment)) - segments[segment].rows);
  }
  const at::Tensor d_prefixes = at::empty({shape.kv_heads, starts.back(), 2, dim}, d_out.options());
  const auto d_prefix = [&](Index segment, Index kv_head) {
    return floats(d_prefixes) + (kv_head * starts.back() + starts[segment]) * 2 * dim;
  };

  at::Tensor d_qkv = at::empty(input.qkv.sizes(), d_out.options());
  std::fill_n(floats(d_qkv), segments.front().first_row * shape.qkv_width(), 0.0F);
  parallel_for(std::ssize(segments) * shape.kv_heads, [&](Index task) {
    const Index segment = task / shape.kv_heads;
    const Index kv_head = task % shape.kv_heads;
    SegmentTask(kernels, input, segments[segment], seen.of(segment), kv_head)
        .backward(floats(d_out), floats(d_qkv), d_prefix(segment, kv_head));
  });
  parallel_for(shape.kv_heads, [&](Index kv_head) {
    for (Index segment = 0; segment < std::ssize(segments); ++segment) {
      const float* from = d_prefix(segment, kv_head);
      for (const Index row : seen.of(segment).first(starts[segment + 1] - starts[segment])) {
        float* const to = floats(d_qkv) + row * shape.qkv_width();
        kernels.add(from, dim, to + shape.key_column(kv_head));
        kernels.add(from + dim, dim, to + shape.value_column(kv_head));
        from += 2 * dim;
      }
    }
  });
  return d_qkv;
}

}  // namespace

at::Tensor packed_attention(const CpuKernels& kernels, const AttentionInput& input,
                            const std::vector<Segment>& segments) {
  const Index kv_heads = input.shape.kv_heads;
  at::Tensor out = at::empty({input.qkv.size(0), input.shape.query_width()}, input.qkv.options());
  const KeyRows seen(segments);
  parallel_for(std::ssize(segments) * kv_heads, [&](Index task) {
    SegmentTask(kernels, input, segments[task / kv_heads], seen.of(task / kv_heads), task % kv_heads)
        .forward(floats(out));
  });
  if (needs_backward({input.qkv})) {
    out = with_backward({input.qkv}, {out}, [&kernels, input, segments](const Tensors& d) {
      return Tensors{packed_attention_backward(kernels, input, segments, d[0])};
    })[0];
  }
  const Index first_row = segments.front().first_row;
  return first_row > 0 ? out.slice(0, first_row) : out;
}

}  // namespace troupe::cpu
