#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <limits>
#include <map>

#include "engines/ops/common/autograd.h"
#include "engines/ops/common/tensors.h"
#include "engines/ops/cpu/buffer.h"
#include "engines/ops/reference/reference_ops.h"

namespace troupe::reference {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Logits in one batch, each of which takes about 32 bytes while it is drawn from.
constexpr Index batch_logits = Index{1} << 24;

enum class Method : std::uint8_t { greedy, whole, truncated };

Method method_of(const SamplingSettings& settings) {
  if (is_greedy(settings)) return Method::greedy;
  return is_truncated(settings) ? Method::truncated : Method::whole;
}

/// The first entry of each row at which the running sum passes the target.
at::Tensor locate_each(const at::Tensor& running, const at::Tensor& targets) {
  return at::searchsorted(running, targets, /*out_int32=*/false, /*right=*/true);
}

/// Draws that share a method. Each result is a row of int32, for read_drawn.
class Batch {
 public:
  Batch(const at::Tensor& logits, std::span<const TokenDraw> draws, std::span<const std::size_t> members)
      : logits_(logits), draws_(draws), members_(members), vocabulary_(logits.size(1)) {}

  [[nodiscard]] at::Tensor draw() const {
    const at::Tensor rows = logits_.index_select(0, column([](const TokenDraw& draw) { return draw.row; }).squeeze(1));
    if (method() == Method::greedy) return results(rows.argmax(1, /*keepdim=*/true), rows.log_softmax(1, at::kFloat));
    return method() == Method::whole ? draw_whole(rows) : draw_truncated(rows);
  }

  /// Takes this batch's results from the front of `words`.
  void read(std::span<const std::int32_t>& words, std::vector<DrawnToken>& drawn) const {
    const Index kept_words = method() == Method::truncated ? ceil_div(vocabulary_, kept_word_bits) : 0;
    for (const std::size_t member : members_) {
      drawn[member] = read_drawn(words.first(2 + kept_words));
      words = words.subspan(2 + kept_words);
    }
  }

 private:
  [[nodiscard]] Method method() const { return method_of(*draws_[members_.front()].settings); }

  template <class Field>
  [[nodiscard]] at::Tensor column(const Field& field) const {
    std::vector<decltype(field(draws_.front()))> values;
    values.reserve(members_.size());
    for (const std::size_t member : members_) values.push_back(field(draws_[member]));
    return to_tensor(values, logits_.device()).unsqueeze(1);
  }

  [[nodiscard]] at::Tensor uniforms() const {
    return column([](const TokenDraw& draw) { return draw.uniform; });
  }

  /// In fp32.
  [[nodiscard]] at::Tensor with_temperature(const at::Tensor& rows) const {
    return rows.div(column([](const TokenDraw& draw) { return static_cast<float>(draw.settings->temperature); }));
  }

  [[nodiscard]] Index top_k(const TokenDraw& draw) const {
    return draw.settings->top_k > 0 ? std::min<Index>(draw.settings->top_k, vocabulary_) : vocabulary_;
  }

  static at::Tensor results(const at::Tensor& tokens, const at::Tensor& logprobs) {
    return at::cat({tokens.to(at::kInt), logprobs.gather(1, tokens).view(at::kInt)}, 1);
  }

  [[nodiscard]] at::Tensor draw_whole(const at::Tensor& rows) const {
    const at::Tensor logprobs = with_temperature(rows).log_softmax(1);
    const at::Tensor running = logprobs.exp().cumsum(1, at::kDouble);
    const at::Tensor targets = uniforms().mul(running.narrow(1, vocabulary_ - 1, 1));
    return results(locate_each(running, targets).clamp_max(vocabulary_ - 1), logprobs);
  }

  /// Top-k, then top-p over what that leaves.
  [[nodiscard]] at::Tensor draw_truncated(const at::Tensor& rows) const {
    Index width = 0;
    for (const std::size_t member : members_) width = std::max(width, top_k(draws_[member]));
    const auto [ranked, ids] = width < vocabulary_ ? rows.topk(width, 1) : rows.sort(std::optional(true), 1, true);
    const at::Tensor ranks = at::arange(width, ids.options());
    const at::Tensor limits = column([this](const TokenDraw& draw) { return top_k(draw); });
    const at::Tensor logprobs = with_temperature(ranked).masked_fill_(ranks.ge(limits), -infinity).log_softmax(1);
    const at::Tensor running = logprobs.exp().cumsum(1, at::kDouble);

    const at::Tensor top_p =
        column([](const TokenDraw& draw) { return draw.settings->top_p < 1 ? draw.settings->top_p : infinity; });
    const at::Tensor last =
        at::searchsorted(running, top_p.mul(running.narrow(1, width - 1, 1))).minimum(limits.sub(1));
    const at::Tensor kept_mass = running.gather(1, last);
    const at::Tensor rank = locate_each(running, uniforms().mul(kept_mass)).minimum(last);
    const at::Tensor logprob = logprobs.gather(1, rank).sub(kept_mass.log()).to(at::kFloat);
    return at::cat({ids.gather(1, rank).to(at::kInt), logprob.view(at::kInt), as_bits(ids, ranks.le(last))}, 1);
  }

  [[nodiscard]] at::Tensor as_bits(const at::Tensor& ids, const at::Tensor& kept) const {
    const at::Tensor bits = kept.to(at::kInt).bitwise_left_shift(ids.remainder(kept_word_bits).to(at::kInt));
    return at::zeros({ids.size(0), ceil_div(vocabulary_, kept_word_bits)}, bits.options())
        .scatter_add_(1, ids.div(kept_word_bits, "trunc"), bits);
  }

  at::Tensor logits_;
  std::span<const TokenDraw> draws_;
  std::span<const std::size_t> members_;
  Index vocabulary_;
};

}  // namespace

std::vector<DrawnToken> draw_tokens(const at::Tensor& logits, std::span<const TokenDraw> draws) {
  std::vector<DrawnToken> drawn(draws.size());
  if (draws.empty()) return drawn;
  std::map<Method, std::vector<std::size_t>> by_method;
  for (std::size_t index = 0; index < draws.size(); ++index) {
    by_method[method_of(*draws[index].settings)].push_back(index);
  }

  const auto most = static_cast<std::size_t>(ceil_div(batch_logits, logits.size(1)));
  std::vector<Batch> batches;
  Tensors results;
  for (const auto& [method, members] : by_method) {
    for (std::size_t first = 0; first < members.size(); first += most) {
      batches.emplace_back(logits, draws, std::span(members).subspan(first, std::min(most, members.size() - first)));
      results.push_back(batches.back().draw().flatten());
    }
  }
  const at::Tensor host = at::cat(results).cpu();
  std::span<const std::int32_t> words(host.const_data_ptr<std::int32_t>(), host.numel());
  for (const Batch& batch : batches) batch.read(words, drawn);
  return drawn;
}

}  // namespace troupe::reference
