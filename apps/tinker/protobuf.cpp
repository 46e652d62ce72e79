#include "apps/tinker/protobuf.h"

#include <fmt/format.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>
#include <tinker.pb.h>

#include <bit>
#include <cstring>
#include <tuple>
#include <vector>

#include "apps/tinker/body_json.h"
#include "engines/support/error.h"

namespace troupe::tinker {
namespace {

static_assert(std::endian::native == std::endian::little);

template <class T>
std::vector<T> unpacked(const std::string& name, const std::string& bytes) {
  if (bytes.size() % sizeof(T) != 0) throw InputError(name + " does not hold a whole number of values");
  std::vector<T> values(bytes.size() / sizeof(T));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

template <class T>
std::string packed(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

template <class T>
std::vector<float> as_floats(const std::string& name, const std::string& bytes) {
  std::vector<float> values;
  values.reserve(bytes.size() / sizeof(T));
  for (const T value : unpacked<T>(name, bytes)) values.push_back(static_cast<float>(value));
  return values;
}

std::vector<float> read_wire_tensor(const std::string& name, const wire::Tensor& tensor) {
  if (tensor.has_sparse() || tensor.shape_size() > 1) {
    throw InputError(name + " has two dimensions; this server takes one target for each token");
  }
  std::vector<float> values;
  if (tensor.dtype() == wire::DTYPE_FLOAT32) {
    values = unpacked<float>(name, tensor.dense());
  } else if (tensor.dtype() == wire::DTYPE_INT64) {
    values = as_floats<std::int64_t>(name, tensor.dense());
  } else if (tensor.dtype() == wire::DTYPE_INT32) {
    values = as_floats<std::int32_t>(name, tensor.dense());
  } else {
    throw InputError(name + " must be float32 or int64");
  }
  if (tensor.shape_size() == 1 && tensor.shape(0) != std::ssize(values)) {
    throw InputError(fmt::format("{} has {} entries, and its shape says {}", name, values.size(), tensor.shape(0)));
  }
  return values;
}

Datum read_datum(const wire::Datum& given) {
  Datum datum;
  for (const wire::Chunk& chunk : given.model_input()) {
    if (!chunk.has_encoded_text()) throw InputError("model_input: this server takes only encoded_text chunks");
    const std::vector<Token> tokens = unpacked<Token>("model_input", chunk.encoded_text().tokens());
    datum.input.insert(datum.input.end(), tokens.begin(), tokens.end());
  }
  for (const auto& [name, tensor] : given.loss_fn_inputs()) datum.tensors[name] = read_wire_tensor(name, tensor);
  return datum;
}

Pass read_pass(const wire::PassRequest& request) {
  if (request.head_losses_size() > 0) throw InputError("head_losses is not supported by this server");
  Pass pass{.loss = request.loss_fn(), .backward = !request.forward_only()};
  for (const auto& [key, value] : request.loss_fn_config()) pass.config[key] = value;
  for (const auto& [key, value] : request.loss_fn_config_v2()) {
    if (!value.has_number()) throw InputError("loss_fn_config: " + key + " must be a number");
    pass.config[key] = value.number();
  }
  for (const wire::Datum& datum : request.data()) {
    try {
      pass.data.push_back(read_datum(datum));
    } catch (const InputError& error) {
      throw InputError(fmt::format("datum {}: {}", pass.data.size(), error.what()));
    }
  }
  return pass;
}

/// Counts a request's fields, and with `with_datums` its datums' fields too. The count bounds memory: a field can be
/// two bytes on the wire, but becomes an object when parsed.
std::size_t count_fields(std::string_view bytes, bool with_datums) {
  using Format = google::protobuf::internal::WireFormatLite;
  const std::uint32_t datum_tag =
      Format::MakeTag(wire::PassRequest::kDataFieldNumber, Format::WIRETYPE_LENGTH_DELIMITED);
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  std::size_t count = 0;
  for (std::uint32_t tag = stream.ReadTag(); tag != 0 && count <= most_body_values; tag = stream.ReadTag()) {
    ++count;
    if (int size = 0; with_datums && tag == datum_tag && stream.ReadVarintSizeAsInt(&size)) {
      count += count_fields(bytes.substr(stream.CurrentPosition(), size), /*with_datums=*/false);
      if (!stream.Skip(size)) break;
    } else if (!Format::SkipField(&stream, tag)) {
      break;
    }
  }
  return count;
}

/// Serialises deterministically before hashing, since a retry may have encoded its maps in another order.
std::size_t fingerprint_of(const wire::PassRequest& request) {
  std::string bytes;
  bytes.reserve(request.ByteSizeLong());
  {
    google::protobuf::io::StringOutputStream sink(&bytes);
    google::protobuf::io::CodedOutputStream stream(&sink);
    stream.SetSerializationDeterministic(true);
    std::ignore = request.SerializeToCodedStream(&stream);
  }
  return std::hash<std::string>()(bytes);
}

}  // namespace

PassRequest pass_from_protobuf(const std::string& bytes) {
  if (count_fields(bytes, /*with_datums=*/true) > most_body_values) refuse_too_many_values();
  wire::PassRequest message;
  if (!message.ParseFromString(bytes)) throw InputError("the body is not a protobuf ForwardBackwardRequest");
  PassRequest request{.model = message.model_id(), .seq_id = message.seq_id(), .fingerprint = fingerprint_of(message)};
  try {
    request.operation = read_pass(message);
  } catch (const InputError& error) {
    request.operation = RefusedOperation{.cause = error.what(), .backward = !message.forward_only()};
  }
  return request;
}

std::string to_protobuf(const PassResult& result) {
  std::string data;
  std::vector<std::int64_t> offsets{0};
  for (const std::vector<float>& outputs : result.outputs) {
    data += packed(outputs);
    offsets.push_back(std::ssize(data));
  }
  wire::PassOutput output;
  output.set_loss_fn_output_type("ArrayRecord");
  wire::ArrayRecord& record = *output.add_loss_fn_outputs();
  record.set_num_datums(std::ssize(result.outputs));
  wire::BatchedTensor& tensor = (*record.mutable_fields())[result.name];
  tensor.set_data(std::move(data));
  tensor.set_offsets(packed(offsets));
  tensor.set_dtype(wire::DTYPE_FLOAT32);
  for (const auto& [name, value] : result.metrics) (*output.mutable_metrics())[name] = value;
  return output.SerializeAsString();
}

std::string to_protobuf(const SampleResult& result) {
  wire::SampleOutput output;
  for (const Response& response : result.responses) {
    wire::SampledSequence& sequence = *output.add_sequences();
    sequence.set_stop_reason(response.finish == Finish::stop ? wire::STOP_REASON_STOP : wire::STOP_REASON_LENGTH);
    sequence.set_tokens(packed(response.tokens));
    sequence.set_logprobs(packed(response.logprobs));
  }
  if (result.prompt) output.set_prompt_logprobs(packed(result.prompt->logprobs));
  if (result.prompt && !result.prompt->likeliest.empty()) {
    const PromptScores& scores = *result.prompt;
    wire::LikeliestTokens& likeliest = *output.mutable_topk_prompt_logprobs();
    likeliest.set_token_ids(packed(scores.likeliest));
    likeliest.set_logprobs(packed(scores.likeliest_logprobs));
    likeliest.set_k(static_cast<std::uint32_t>(scores.likeliest.size() / scores.logprobs.size()));
    likeliest.set_length(static_cast<std::uint32_t>(scores.logprobs.size()));
  }
  return output.SerializeAsString();
}

}  // namespace troupe::tinker
