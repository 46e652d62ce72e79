#include <ATen/ops/empty.h>

#include <algorithm>

#include "engines/ops/common/autograd.h"
#include "engines/ops/cpu/cpu_ops.h"
#include "engines/ops/cpu/head_reader.h"
#include "engines/ops/cpu/recycler.h"
#include "engines/ops/cpu/rows.h"

namespace troupe::cpu {
namespace {

/// Query heads scored together in a prefill.
constexpr Index queries_per_task = 48;

/// In a page, each key head has its keys as one panel [head_dim, tokens], then its values as panels [tokens, 16].
class PagedLayer {
 public:
  PagedLayer(const CpuKernels& kernels, std::span<const Buffer> pages, Index layer_offset, const AttentionInput& input)
      : kernels_(kernels),
        input_(input),
        reader_(kernels, input),
        shape_(input.shape),
        pages_(pages),
        layer_offset_(layer_offset),
        half_(whole_panels(shape_.head_dim) * page_tokens) {}

  void store(const CachedSegment& segment) const {
    thread_local Buffer buffer;
    const Index dim = shape_.head_dim;
    float* const key = buffer.reserve(dim);
    for (Index offset = 0; offset < segment.rows; ++offset) {
      const Index row = segment.first_row + offset;
      const Index token = segment.own.tokens - segment.rows + offset;
      const Index place = token % page_tokens;
      for (Index kv_head = 0; kv_head < shape_.kv_heads; ++kv_head) {
        float* const keys = keys_of(segment.own.pages[token / page_tokens], kv_head);
        reader_.rotate(reader_.at(row, shape_.key_column(kv_head)), row, 1, key);
        for (Index i = 0; i < dim; ++i) keys[i * page_tokens + place] = key[i];
        kernels_.pack({.data = reader_.at(row, shape_.value_column(kv_head))}, 1, dim,
                      keys + half_ + place * panel_width, page_tokens * panel_width);
      }
    }
  }

  /// Attends for a few tokens each of segments that share a prefix, reading that prefix once for all of them.
  void attend(std::span<const CachedSegment> siblings, Index kv_head, float* out) const {
    thread_local Buffer query_buffer;
    thread_local Buffer score_buffer;
    const Index group = shape_.queries_per_key();
    const Index dim = shape_.head_dim;
    const PageRun& prefix = siblings.front().prefix;
    const Index first_row = siblings.front().first_row;
    const Index tokens = siblings.back().first_row + siblings.back().rows - first_row;
    Index longest = 0;
    Index unseen_prefix = prefix.tokens;
    for (const CachedSegment& segment : siblings) {
      longest = std::max(longest, segment.own.tokens);
      unseen_prefix = std::min(unseen_prefix, first_visible(segment, 0));
    }

    // Scores lie end to end, so those of the unused positions in a run's last page are overwritten or ignored.
    const Index step = ((ceil_div(prefix.tokens + longest, panel_width) + 1) | 1) * panel_width;
    const Rows all{.heads = query_buffer.reserve(tokens * group * dim),
                   .scores = score_buffer.reserve(tokens * group * step),
                   .score_step = step,
                   .count = tokens * group};
    const auto own_rows = [&](const CachedSegment& segment) {
      const Index first = (segment.first_row - first_row) * group;
      return Rows{.heads = all.heads + first * dim,
                  .scores = all.scores + first * step + prefix.tokens,
                  .score_step = step,
                  .count = segment.rows * group};
    };

    reader_.gather_queries(first_row, tokens, kv_head, all.heads);
    score(all, prefix, unseen_prefix, kv_head);
    for (const CachedSegment& segment : siblings) {
      const Rows rows = own_rows(segment);
      const Index unseen = std::max<Index>(0, first_visible(segment, 0) - prefix.tokens);
      score(rows, segment.own, unseen, kv_head);
      for (Index query = 0; query < rows.count; ++query) {
        float* const scores = rows.scores + query * step - prefix.tokens;
        const Index keys = prefix.tokens + segment.own.tokens;
        const Index begin = first_visible(segment, query / group);
        const Index end = keys - segment.rows + query / group + 1;
        std::fill_n(scores, begin, 0.0F);
        kernels_.softmax(scores + begin, end - begin, shape_.scale());
        std::fill(scores + end, scores + keys, 0.0F);
      }
      std::fill_n(rows.heads, rows.count * dim, 0.0F);
      add_values(rows, segment.own, unseen, kv_head);
    }
    add_values(all, prefix, unseen_prefix, kv_head);
    for (Index token = 0; token < tokens; ++token) {
      std::copy_n(all.heads + token * group * dim, group * dim,
                  out + (first_row + token) * shape_.query_width() + kv_head * group * dim);
    }
  }

 private:
  /// `heads` holds queries until they are scored, and then their outputs.
  struct Rows {
    float* heads;
    float* scores;
    Index score_step;
    Index count;
  };

  [[nodiscard]] float* keys_of(Page page, Index kv_head) const {
    return pages_[page].data() + layer_offset_ + kv_head * 2 * half_;
  }

  /// Counted from the start of the prefix.
  [[nodiscard]] Index first_visible(const CachedSegment& segment, Index row) const {
    return input_.first_visible(segment.prefix.tokens + segment.own.tokens - segment.rows + row);
  }

  /// Skips the pages that hold only the run's first `unseen` tokens, as `add_values` does.
  void score(const Rows& rows, const PageRun& run, Index unseen, Index kv_head) const {
    const Index pages = ceil_div(run.tokens, page_tokens);
    const Index first = unseen / page_tokens;
    for (Index page = first; page < pages; ++page) {
      kernels_.multiply({.rows = rows.count,
                         .columns = page_tokens,
                         .depth = shape_.head_dim,
                         .a = {.data = rows.heads, .row_step = shape_.head_dim},
                         .b = keys_of(run.pages[page], kv_head),
                         .c = rows.scores + page * page_tokens,
                         .c_row_step = rows.score_step,
                         .next_b = page + 1 < pages ? keys_of(run.pages[page + 1], kv_head)
                                                    : keys_of(run.pages[first], kv_head) + half_});
    }
  }

  void add_values(const Rows& rows, const PageRun& run, Index unseen, Index kv_head) const {
    const Index pages = ceil_div(run.tokens, page_tokens);
    for (Index page = unseen / page_tokens; page < pages; ++page) {
      kernels_.multiply({.rows = rows.count,
                         .columns = shape_.head_dim,
                         .depth = std::min(page_tokens, run.tokens - page * page_tokens),
                         .a = {.data = rows.scores + page * page_tokens, .row_step = rows.score_step},
                         .b = keys_of(run.pages[page], kv_head) + half_,
                         .b_panel_step = page_tokens * panel_width,
                         .c = rows.heads,
                         .c_row_step = shape_.head_dim,
                         .accumulate = true,
                         .next_b = page + 1 < pages ? keys_of(run.pages[page + 1], kv_head) + half_ : nullptr});
    }
  }

  const CpuKernels& kernels_;
  const AttentionInput& input_;
  HeadReader reader_;
  HeadShape shape_;
  std::span<const Buffer> pages_;
  Index layer_offset_;
  Index half_;
};

/// Cuts long segments and bundles short ones that share a prefix, so that each bundle has at most `limit` rows.
class Bundles {
 public:
  void plan(std::span<const CachedSegment> segments, Index limit) {
    pieces_.clear();
    starts_.clear();
    Index bundled = 0;
    for (const CachedSegment& segment : segments) {
      for (Index done = 0; done < segment.rows; done += limit) {
        CachedSegment piece = segment;
        piece.first_row += done;
        piece.rows = std::min(limit, segment.rows - done);
        piece.own.tokens -= segment.rows - done - piece.rows;
        if (pieces_.empty() || !share_prefix(pieces_.back(), piece) || bundled + piece.rows > limit) {
          starts_.push_back(pieces_.size());
          bundled = 0;
        }
        bundled += piece.rows;
        pieces_.push_back(piece);
      }
    }
    starts_.push_back(pieces_.size());
  }

  [[nodiscard]] std::span<const CachedSegment> pieces() const { return pieces_; }
  [[nodiscard]] Index size() const { return std::ssize(starts_) - 1; }
  std::span<const CachedSegment> operator[](Index bundle) const {
    return pieces().subspan(starts_[bundle], starts_[bundle + 1] - starts_[bundle]);
  }

 private:
  static bool share_prefix(const CachedSegment& a, const CachedSegment& b) {
    return a.prefix.tokens > 0 && a.prefix.tokens == b.prefix.tokens && a.prefix.pages.data() == b.prefix.pages.data();
  }

  std::vector<CachedSegment> pieces_;
  std::vector<std::size_t> starts_;
};

}  // namespace

PagedCache::PagedCache(const CpuKernels& kernels, const std::vector<KvSpec>& layers) : kernels_(&kernels) {
  for (const KvSpec& layer : layers)
    layer_starts_.push_back(layer_starts_.back() + page_tokens * layer.shape.cached_width());
}

void PagedCache::prepare(std::span<const CachedSegment> segments) {
  segments_ = segments;
  for (const CachedSegment& segment : segments) {
    for (const Page page : segment.own.pages.subspan((segment.own.tokens - segment.rows) / page_tokens)) {
      if (page >= std::ssize(pages_)) pages_.resize(page + 1);
      pages_[page].reserve(layer_starts_.back());
    }
  }
}

at::Tensor PagedCache::attend(Index layer, const AttentionInput& input) {
  const HeadShape& shape = input.shape;
  const PagedLayer pages(*kernels_, pages_, layer_starts_[layer], input);
  thread_local Bundles reused_bundles;
  Bundles& bundles = reused_bundles;  // Tasks on other threads must see this thread's instance.
  bundles.plan(segments_, std::max<Index>(1, queries_per_task / shape.queries_per_key()));
  parallel_for(bundles.size(), [&](Index bundle) {
    for (const CachedSegment& piece : bundles[bundle]) pages.store(piece);
  });
  at::Tensor out = new_matrix(input.qkv.size(0), shape.query_width());
  parallel_for(bundles.size() * shape.kv_heads,
               [&](Index task) { pages.attend(bundles[task / shape.kv_heads], task % shape.kv_heads, floats(out)); });
  return out;
}

}  // namespace troupe::cpu
