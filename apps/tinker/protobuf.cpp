#include "apps/tinker/protobuf.h"

#include <fmt/format.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>
#include <tinker.pb.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>
#include <tuple>
#include <vector>

#include "apps/tinker/body_json.h"
#include "apps/tinker/tensor_reader.h"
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

GivenTensor read_wire_tensor(const std::string& name, const wire::Tensor& tensor) {
  GivenTensor given{.shape = {tensor.shape().begin(), tensor.shape().end()}};
  const std::string& bytes = tensor.has_sparse() ? tensor.sparse().values() : tensor.dense();
  if (tensor.dtype() == wire::DTYPE_FLOAT32) {
    given.values = unpacked<float>(name, bytes);
  } else if (tensor.dtype() == wire::DTYPE_INT64) {
    given.values = as_floats<std::int64_t>(name, bytes);
  } else if (tensor.dtype() == wire::DTYPE_INT32) {
    given.values = as_floats<std::int32_t>(name, bytes);
  } else {
    throw InputError(name + " must be float32 or int64");
  }
  if (tensor.has_sparse()) {
    given.sparse = {.starts = unpacked<std::int64_t>(name, tensor.sparse().row_starts()),
                    .columns = unpacked<std::int64_t>(name, tensor.sparse().columns())};
  }
  return given;
}

ProvenanceSpan read_span(const wire::Span& span) {
  const wire::TokenRun& run = span.has_sampled() ? span.sampled() : span.prompt();
  if (std::min(run.offset(), run.length()) < 0 || std::max(run.offset(), run.length()) > INT32_MAX) {
    throw InputError("a provenance span's offset or length is out of range");
  }
  return {.sampled = span.has_sampled(), .sequence = run.sequence_id(), .offset = run.offset(), .length = run.length()};
}

Datum read_datum(const wire::Datum& given, TensorReader& reader) {
  Datum datum;
  for (const wire::Chunk& chunk : given.model_input()) {
    if (!chunk.has_encoded_text()) throw InputError("model_input: this server takes only encoded_text chunks");
    const std::vector<Token> tokens = unpacked<Token>("model_input", chunk.encoded_text().tokens());
    datum.input.insert(datum.input.end(), tokens.begin(), tokens.end());
  }
  for (const auto& [name, tensor] : given.loss_fn_inputs()) reader.add(datum, name, read_wire_tensor(name, tensor));
  for (const wire::Span& span : given.loss_fn_input_spans()) datum.provenance.push_back(read_span(span));
  return datum;
}

Pass read_pass(const wire::PassRequest& request) {
  if (request.head_losses_size() > 0) throw InputError("head_losses is not supported by this server");
  Pass pass{.loss = request.loss_fn(), .backward = !request.forward_only()};
  for (const auto& [key, value] : request.loss_fn_config()) pass.config[key] = value;
  for (const auto& [key, value] : request.loss_fn_config_v2()) {
    if (value.has_number()) {
      pass.config[key] = value.number();
    } else {
      pass.config[key] = value.text();
    }
  }
  TensorReader reader;
  for (const wire::Datum& datum : request.data()) {
    try {
      pass.data.push_back(read_datum(datum, reader));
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

void add_field(wire::ArrayRecord& record, const std::string& name, std::span<const DatumOutputs> data,
               std::vector<float> DatumOutputs::* member, std::int32_t width) {
  std::string bytes;
  std::vector<std::int64_t> offsets{0};
  for (const DatumOutputs& datum : data) {
    bytes += packed(datum.*member);
    offsets.push_back(std::ssize(bytes));
  }
  wire::BatchedTensor& tensor = (*record.mutable_fields())[name];
  tensor.set_data(std::move(bytes));
  tensor.set_offsets(packed(offsets));
  tensor.set_dtype(wire::DTYPE_FLOAT32);
  if (width > 0) tensor.add_trailing_shape(width);
}

void set_likeliest(wire::LikeliestTokens& message, const std::vector<Token>& ids, const std::vector<float>& logprobs,
                   std::size_t positions) {
  message.set_token_ids(packed(ids));
  message.set_logprobs(packed(logprobs));
  message.set_k(static_cast<std::uint32_t>(ids.size() / positions));
  message.set_length(static_cast<std::uint32_t>(positions));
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
  wire::PassOutput output;
  output.set_loss_fn_output_type("ArrayRecord");
  // A record's datums have one width.
  for (auto first = result.outputs.begin(); first != result.outputs.end();) {
    const auto differs = [&](const DatumOutputs& datum) { return datum.width != first->width; };
    const std::span alike(first, std::find_if(first, result.outputs.end(), differs));
    wire::ArrayRecord& record = *output.add_loss_fn_outputs();
    record.set_num_datums(std::ssize(alike));
    add_field(record, result.name, alike, &DatumOutputs::values, first->width);
    if (!first->losses.empty()) add_field(record, "elementwise_loss", alike, &DatumOutputs::losses, 0);
    first += std::ssize(alike);
  }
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
    if (const Likeliest& top = response.likeliest; !top.empty()) {
      set_likeliest(*sequence.mutable_topk_sampled_logprobs(), top.ids, top.logprobs, response.tokens.size());
    }
  }
  if (result.prompt) output.set_prompt_logprobs(packed(result.prompt->logprobs));
  if (result.prompt && !result.prompt->likeliest.empty()) {
    const PromptScores& scores = *result.prompt;
    set_likeliest(*output.mutable_topk_prompt_logprobs(), scores.likeliest, scores.likeliest_logprobs,
                  scores.logprobs.size());
  }
  return output.SerializeAsString();
}

}  // namespace troupe::tinker
