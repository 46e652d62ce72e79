#include "messages/cluster.h"
#include "messages/codec.h"
#include "messages/monitoring.h"
#include "messages/requests.h"
#include "messages/steering.h"
#include "messages/stored_tensors.h"
#include "tests/fuzz/fuzzer.h"

namespace troupe {
namespace {

/// An input is a whole message, or edits to a valid one: field names change too often for seeds to stay valid.
template <class T>
void read_as(const T& example, std::string_view input) try {
  std::string bytes(input.substr(1));
  if (input[0] % 2 == 0) {
    bytes = encode_message(example);
    for (std::size_t at = 1, place = 0; at + 1 < input.size(); at += 2) {
      place = (place + static_cast<unsigned char>(input[at])) % bytes.size();
      bytes[place] = input[at + 1];
    }
  }
  const std::string again = encode_message(decode_message<T>(bytes));
  expect(encode_message(decode_message<T>(again)) == again, "what was read survives a round trip");
} catch (const CodecError&) {
  return;
}

}  // namespace

void fuzz(std::string_view input) {
  if (input.empty()) return;
  const auto tensors =
      std::make_shared<StoredTensors>(std::map<std::string, TensorData>{{"w", {{2, 1}, {1.5F, -2.0F}}}});
  GenerateRequest request;
  request.sample.prompt = {1, 2};
  request.sample.draws.resize(1);
  request.pinned = WeightSnapshot{.version = 4, .tensors = tensors};
  read_as(request, input);
  SampledGroup group;
  group.responses.resize(1);
  read_as(group, input);
  TrainingBatch batch;
  batch.groups.emplace_back().responses.resize(1);
  read_as(batch, input);
  read_as(ScoreRequest{.responses = {"a"}}, input);
  read_as(Join{}, input);
  read_as(Assignment{}, input);
  read_as(Command{}, input);
  read_as(Question{}, input);
  read_as(RunStatus{}, input);
}

}  // namespace troupe
