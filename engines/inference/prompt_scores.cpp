#include "engines/inference/prompt_scores.h"

#include <algorithm>
#include <vector>

#include "engines/model/packed_mixers.h"
#include "engines/ops/common/tensors.h"
#include "engines/support/error.h"

namespace troupe {
namespace {

/// The number of rows whose logits are in memory at once.
constexpr Index chunk_rows = 128;

template <class T>
void append(std::vector<T>& values, const at::Tensor& tensor) {
  const at::Tensor dense = tensor.to(at::kCPU, c10::CppTypeToScalarType<T>::value).contiguous();
  const T* const first = dense.const_data_ptr<T>();
  values.insert(values.end(), first, first + dense.numel());
}

}  // namespace

PromptScores score_prompt(const Transformer& transformer, const WeightProvider& weights, std::span<const Token> prompt,
                          Index likeliest) {
  if (likeliest < 0 || likeliest > transformer.layout().architecture.vocabulary) {
    throw InputError("the number of likeliest tokens must be from 0 to the size of the vocabulary");
  }
  PromptScores scores;
  const Index rows = std::ssize(prompt) - 1;
  if (rows == 0) return scores;

  PackedTokens tokens;
  tokens.append(prompt.first(rows), 0);
  tokens.output_rows = tokens.positions;
  const at::Tensor hidden = transformer.hidden_states(weights, transformer.prepare(tokens),
                                                      PackedMixers({{.rows = rows}}, transformer).mixers());
  const at::Tensor targets = to_tensor(std::vector<std::int64_t>(prompt.begin() + 1, prompt.end()), hidden.device());
  for (Index first = 0; first < rows; first += chunk_rows) {
    const Index count = std::min(chunk_rows, rows - first);
    const at::Tensor all = transformer.logits(weights, hidden.narrow(0, first, count)).log_softmax(1, at::kFloat);
    append(scores.logprobs, all.gather(1, targets.narrow(0, first, count).unsqueeze(1)));
    if (likeliest == 0) continue;
    const auto [logprobs, ids] = all.topk(likeliest, 1);
    append(scores.likeliest, ids);
    append(scores.likeliest_logprobs, logprobs);
  }
  return scores;
}

}  // namespace troupe
