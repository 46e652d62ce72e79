#include <ATen/ops/empty.h>

#include <algorithm>
#include <cstring>

#include "engines/ops/common/autograd.h"
#include "engines/ops/cpu/cpu_ops.h"
#include "engines/ops/cpu/head_reader.h"
#include "engines/ops/cpu/recycler.h"
#include "engines/ops/cpu/rows.h"

namespace troupe::cpu {
namespace {

/// Query heads scored together in a prefill.
constexpr Index queries_per_task = 48;

/// One layer's part of the pages. PagedProduct describes a key head's part of that.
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
    thread_local std::vector<std::uint16_t> halves;
    const Index dim = shape_.head_dim;
    const Index width = whole_panels(dim);
    float* const wide = buffer.reserve(2 * width);
    std::fill_n(wide, 2 * width, 0.0F);
    halves.resize(2 * width);
    for (Index offset = 0; offset < segment.rows; ++offset) {
      const Index row = segment.first_row + offset;
      const Index token = segment.own.tokens - segment.rows + offset;
      for (Index kv_head = 0; kv_head < shape_.kv_heads; ++kv_head) {
        void* const head = head_in(segment.own.pages[token / page_tokens], kv_head);
        reader_.rotate(reader_.at(row, shape_.key_column(kv_head)), row, 1, wide);
        std::copy_n(reader_.at(row, shape_.value_column(kv_head)), dim, wide + width);
        if (kernels_.bf16) {
          kernels_.narrow(wide, 2 * width, halves.data());
          scatter(halves.data(), static_cast<std::uint16_t*>(head), token % page_tokens);
        } else {
          scatter(wide, static_cast<float*>(head), token % page_tokens);
        }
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
    multiply(kernels_.score_pages, all, prefix, unseen_prefix, kv_head);
    for (const CachedSegment& segment : siblings) {
      const Rows rows = own_rows(segment);
      multiply(kernels_.score_pages, rows, segment.own, unseen_own(segment), kv_head);
      for (Index query = 0; query < rows.count; ++query) {
        float* const scores = rows.scores + query * step - prefix.tokens;
        const Index keys = prefix.tokens + segment.own.tokens;
        const Index begin = first_visible(segment, query / group);
        const Index end = keys - segment.rows + query / group + 1;
        std::fill_n(scores, begin, 0.0F);
        kernels_.softmax(scores + begin, end - begin, shape_.scale());
        std::fill(scores + end, scores + keys, 0.0F);
      }
    }
    // The values are summed in the order of their tokens, as in training, so that both give the same bits.
    std::fill_n(all.heads, all.count * dim, 0.0F);
    multiply(kernels_.weigh_pages, all, prefix, unseen_prefix, kv_head);
    for (const CachedSegment& segment : siblings) {
      multiply(kernels_.weigh_pages, own_rows(segment), segment.own, unseen_own(segment), kv_head);
    }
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

  [[nodiscard]] void* head_in(Page page, Index kv_head) const {
    const Index numbers = layer_offset_ + kv_head * 2 * half_;
    return pages_[page].data() + (kernels_.bf16 ? numbers / 2 : numbers);
  }

  /// `from` holds a key and then a value, each padded to whole panels.
  template <class Number>
  void scatter(const Number* from, Number* head, Index place) const {
    const Index width = whole_panels(shape_.head_dim);
    for (Index i = 0; i < shape_.head_dim; ++i) head[i * page_tokens + place] = from[i];
    for (Index i = 0; i < width; i += panel_width) {
      std::memcpy(head + half_ + i * page_tokens + place * panel_width, from + width + i, panel_width * sizeof(Number));
    }
  }

  /// Counted from the start of the prefix.
  [[nodiscard]] Index first_visible(const CachedSegment& segment, Index row) const {
    return input_.first_visible(segment.prefix.tokens + segment.own.tokens - segment.rows + row);
  }

  [[nodiscard]] Index unseen_own(const CachedSegment& segment) const {
    return std::max<Index>(0, first_visible(segment, 0) - segment.prefix.tokens);
  }

  /// Skips the pages that hold only the run's first `unseen` tokens.
  void multiply(void (*kernel)(const PagedProduct&), const Rows& rows, const PageRun& run, Index unseen,
                Index kv_head) const {
    if (unseen >= run.tokens) return;
    thread_local std::vector<const void*> heads;
    heads.clear();
    const Index first = unseen / page_tokens;
    for (Index page = first; page * page_tokens < run.tokens; ++page)
      heads.push_back(head_in(run.pages[page], kv_head));
    kernel({.rows = rows.count,
            .head_dim = shape_.head_dim,
            .tokens = run.tokens - first * page_tokens,
            .pages = heads.data(),
            .bf16 = kernels_.bf16,
            .heads = rows.heads,
            .scores = rows.scores + first * page_tokens,
            .score_step = rows.score_step});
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
  for (const KvSpec& layer : layers) {
    Part& part = layer.window > 0 ? sliding_ : full_;
    layers_.push_back({.sliding = layer.window > 0, .offset = part.numbers});
    part.numbers += page_tokens * layer.shape.cached_width();
    widest_window_.window = std::max(widest_window_.window, layer.window);
  }
}

void PagedCache::prepare(std::span<const CachedSegment> segments) {
  segments_ = segments;
  for (const CachedSegment& segment : segments) {
    if (segment.prefix.tokens > 0) free_unseen(segment);
    for (const Page page : segment.own.pages.subspan((segment.own.tokens - segment.rows) / page_tokens)) {
      for (Part* const part : {&full_, &sliding_}) {
        if (page >= std::ssize(part->pages)) part->pages.resize(page + 1);
        part->pages[page].reserve(floats_in(*part));
      }
    }
  }
}

void PagedCache::free_unseen(const CachedSegment& response) {
  const Index position = response.prefix.tokens + response.own.tokens - response.rows;
  for (Index page = (widest_window_.first_visible(position) - response.prefix.tokens) / page_tokens; page-- > 0;) {
    Buffer& memory = sliding_.pages[response.own.pages[page]];
    if (memory.data() == nullptr) break;
    memory = {};
  }
}

void PagedCache::release() {
  full_.pages.clear();
  sliding_.pages.clear();
}

Index PagedCache::bytes_in_use() const {
  const auto floats_of = [this](const Part& part) {
    return floats_in(part) *
           std::ranges::count_if(part.pages, [](const Buffer& page) { return page.data() != nullptr; });
  };
  return (floats_of(full_) + floats_of(sliding_)) * Index{sizeof(float)};
}

at::Tensor PagedCache::attend(Index layer, const AttentionInput& input) {
  const HeadShape& shape = input.shape;
  const Place place = layers_[layer];
  const PagedLayer pages(*kernels_, (place.sliding ? sliding_ : full_).pages, place.offset, input);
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
