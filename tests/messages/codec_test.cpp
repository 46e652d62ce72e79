#include "messages/codec.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <bit>
#include <limits>

#include "messages/cluster.h"
#include "messages/requests.h"
#include "messages/stored_tensors.h"
#include "messages/supervision.h"

namespace troupe {
namespace {

using namespace std::string_literals;
using Catch::Matchers::ContainsSubstring;

template <class T>
T round_trip(const T& message) {
  const std::string bytes = encode_message(message);
  T copy = decode_message<T>(bytes);
  CHECK(encode_message(copy) == bytes);
  return copy;
}

WeightSnapshot snapshot_of(const std::map<std::string, TensorData>& tensors) {
  return {.version = 4, .tensors = std::make_shared<StoredTensors>(tensors)};
}

GenerateRequest full_request() {
  return {.sample = {.id = std::numeric_limits<std::uint64_t>::max(),
                     .priority = std::numeric_limits<std::int64_t>::min(),
                     .prompt = {0, -1, 151643},
                     .draws = {{.seed = 9, .max_new_tokens = 70000}},
                     .sampling = {.temperature = 0.7, .ignore_eos = true, .stop = {"\n\0é"s, ""}}},
          .min_version = 3,
          .pinned = snapshot_of({{"w", {{2, 1}, {1.5F, -2.0F}}}, {"scalar", {{}, {3.0F}}}, {"none", {{0}, {}}}})};
}

TEST_CASE("a message is its wire version and a map by field name, as the MessagePack specification spells them") {
  CHECK(encode_message(StepResult{.grad_norm = 1.0, .applied = true}) ==
        "\x92\x08\x82\xa9grad_norm\xcb\x3f\xf0\0\0\0\0\0\0\xa7"
        "applied\xc3"s);
  CHECK(encode_message(TensorData{.values = {1.0F}}) == "\x92\x08\x82\xa5shape\x90\xa6values\xc4\x04\0\0\x80\x3f"s);
  CHECK(encode_message(StatusRequest{}) == "\x92\x08\x80");
  CHECK(decode_message<ShardAddress>("\x92\x08\x82\xa2id\x06\xa8"
                                     "endpoint\xa0")
            .id == 6);
}

TEST_CASE("every kind of field survives a round trip") {
  const GenerateRequest sent = full_request();
  const GenerateRequest request = round_trip(sent);
  CHECK(request.sample.id == sent.sample.id);
  CHECK(request.sample.priority == sent.sample.priority);
  CHECK(request.sample.prompt == sent.sample.prompt);
  CHECK(request.sample.sampling.stop == sent.sample.sampling.stop);
  const WeightSnapshot pinned = request.pinned.value_or(WeightSnapshot{});
  REQUIRE(pinned.tensors != nullptr);
  CHECK(pinned.tensors->names() == std::vector<std::string>{"none", "scalar", "w"});
  CHECK(pinned.tensors->read("w").values == std::vector{1.5F, -2.0F});
  CHECK_FALSE(round_trip(GenerateRequest{}).pinned.has_value());
  CHECK(round_trip(WeightSnapshot{}).tensors == nullptr);

  const Response response{{7}, {-0.5F}, {2}, {{7, 8}, {2}}, Finish::stop, "x", {}, {2, {300, Routing::none}}};
  CHECK(round_trip(SampledGroup{1, {response}}).responses.at(0).finish == Finish::stop);
  CHECK(round_trip(response).routing.experts == response.routing.experts);
  CHECK(round_trip(GroupScores{{{0.5, Verdict::grader_error, "4"}}}).scores.at(0).verdict == Verdict::grader_error);
  const TrainingResponse trained{.tokens = {1}, .weights = {1.0F}, .columns = {{column::returns, {0.25F}}}};
  const TrainingBatch batch{.groups = {{.prompt = {3}, .responses = {trained}}}};
  CHECK(round_trip(AccumulateRequest{.batch = batch}).batch.groups.at(0).responses.at(0).columns == trained.columns);
}

template <class... Messages>
void round_trip_defaults() {
  (round_trip(Messages{}), ...);
}

TEST_CASE("every other message has a MessagePack form") {
  round_trip_defaults<Subscribe, Installed, UsageRequest, GeneratorUsage, ScoreRequest, ForwardRequest,
                      AccumulateResult, StepRequest, SnapshotRequest, RoleStatus, Failure>();
}

TEST_CASE("floats keep every bit") {
  // Quiet and signalling NaN with payloads, both infinities, minus zero, a subnormal, and a whole number.
  for (const std::uint64_t bits : {0x7ff8000000000123ULL, 0xfff0000000000001ULL, 0x7ff0000000000000ULL,
                                   0xfff0000000000000ULL, 0x8000000000000000ULL, 1ULL, 0x4000000000000000ULL}) {
    CHECK(std::bit_cast<std::uint64_t>(round_trip(StepResult{std::bit_cast<double>(bits)}).grad_norm) == bits);
  }
  for (const std::uint32_t bits : {0x7fc00123U, 0xff800001U, 0x7f800000U, 0xff800000U, 0x80000000U, 1U}) {
    const ForwardResult result = round_trip(ForwardResult{{{std::bit_cast<float>(bits)}}});
    CHECK(std::bit_cast<std::uint32_t>(result.outputs.at(0).at(0)) == bits);
  }
}

template <class T>
void check_refused(const std::string& bytes, const std::string& reason) {
  CHECK_THROWS_AS(decode_message<T>(bytes), CodecError);
  CHECK_THROWS_WITH(decode_message<T>(bytes), ContainsSubstring(reason));
}

struct Narrow {
  std::int32_t tokens = 0;

  TROUPE_FIELDS(tokens)
};

struct Floats {
  std::vector<float> outputs;

  TROUPE_FIELDS(outputs)
};

TEST_CASE("a malformed message is refused with its reason") {
  check_refused<StatusRequest>("\x92\x01\x80", "wire version 1");
  check_refused<StatusRequest>("\x92\x08\x80\x01", "left after");
  check_refused<StatusRequest>(encode_message(Installed{}), "unknown or repeated");
  check_refused<Installed>("\x92\x08\x80", "version: is missing");
  check_refused<Installed>("\x92\x08\x81\xa7version\xc3", "version: expected an integer");
  check_refused<Narrow>("\x92\x08\x81\xa6tokens\xce\xff\xff\xff\xff", "out of range");
  check_refused<Floats>("\x92\x08\x81\xa7outputs\xc4\x01\x01", "whole number of floats");
  check_refused<Score>(encode_message(Score{.verdict = std::bit_cast<Verdict>(std::uint8_t{99})}), "unknown choice");
  check_refused<WeightSnapshot>(encode_message(snapshot_of({{"w", {{3}, {1.0F}}}})), "w: the values do not fill");
  check_refused<StatusRequest>("\xdd\xff\xff\xff\xff", "malformed");
  check_refused<StatusRequest>(std::string(100000, '\x91'), "malformed");
}

TEST_CASE("a message past the size limit is neither written nor read") {
  const Bytes large{std::string(max_message_bytes + 1, 'x')};
  CHECK_THROWS_WITH(encode_message(large), ContainsSubstring("a message may have at most"));
  CHECK_THROWS_WITH(decode_message<Bytes>(large.bytes), ContainsSubstring("a message may have at most"));
}

TEST_CASE("a message that is cut short or damaged anywhere is read or refused, and nothing else") {
  const std::string bytes = encode_message(full_request());
  std::size_t refused = 0;
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    CHECK_THROWS_AS(decode_message<GenerateRequest>(bytes.substr(0, at)), CodecError);
    for (const char damage : {'\x00', '\x9f', '\xc1', '\xc6', '\xc9', '\xdf'}) {
      std::string damaged = bytes;
      damaged[at] = damage;
      try {
        decode_message<GenerateRequest>(damaged);
      } catch (const CodecError&) {
        ++refused;
      }
    }
  }
  CHECK(refused > bytes.size());
}

}  // namespace
}  // namespace troupe
