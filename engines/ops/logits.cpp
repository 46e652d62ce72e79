#include "engines/ops/logits.h"

#include <ATen/TensorOperators.h>

#include <algorithm>

#include "engines/ops/common/autograd.h"
#include "engines/ops/common/tensors.h"

namespace troupe {

std::vector<DrawnToken> draw_with_likeliest(const at::Tensor& logits, std::span<const TokenDraw> draws) {
  std::vector<DrawnToken> drawn = draw_tokens(logits, draws);
  Index count = 0;
  for (const TokenDraw& draw : draws) count = std::max(count, std::min<Index>(draw.likeliest, logits.size(1)));
  if (count == 0) return drawn;

  std::vector<std::int64_t> places;
  places.reserve(draws.size());
  for (std::size_t index = 0; index < draws.size(); ++index) {
    places.push_back(draws[index].row * logits.size(1) + drawn[index].token);
  }
  const TopLogits top = top_logits(logits, count);
  const at::Tensor of_drawn = logits.take(to_tensor(places, logits.device())).to(at::kCPU, at::kFloat);
  const at::Tensor values = top.values.cpu().contiguous();
  const at::Tensor ids = top.ids.to(at::kCPU, at::kInt).contiguous();
  for (std::size_t index = 0; index < draws.size(); ++index) {
    const TokenDraw& draw = draws[index];
    DrawnToken& result = drawn[index];
    Likeliest own{.width = draw.likeliest};
    const auto scale = static_cast<float>(is_greedy(*draw.settings) ? 1.0 : 1.0 / draw.settings->temperature);
    for (Index rank = 0; rank < std::min<Index>(draw.likeliest, count); ++rank) {
      const Token id = ids.const_data_ptr<Token>()[draw.row * count + rank];
      if (!result.kept.empty() && std::ranges::find(result.kept, id) == result.kept.end()) continue;
      own.ids.push_back(id);
      own.logprobs.push_back(result.logprob +
                             (floats(values)[draw.row * count + rank] - floats(of_drawn)[index]) * scale);
    }
    result.likeliest = own.slice(0, 1);
  }
  return drawn;
}

at::Tensor pick_logits(at::Tensor& logits, const at::Tensor& ids) {
  at::Tensor picked = logits.detach().gather(1, ids).to(at::kFloat);
  if (!needs_backward({logits})) return picked;
  const Tensors linked = with_backward({logits}, {logits.variable_data(), picked}, [ids](const Tensors& d) {
    return Tensors{d[1].defined() ? d[0].scatter_add_(1, ids, d[1].to(d[0].scalar_type())) : d[0]};
  });
  logits = linked[0];
  return linked[1];
}

}  // namespace troupe
