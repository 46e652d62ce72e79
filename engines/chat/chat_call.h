#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "engines/chat/api_answer.h"
#include "engines/chat/api_error.h"
#include "engines/chat/api_request.h"
#include "engines/chat/chat_model.h"

namespace troupe {

/// A request for completions, from the generator's input to the last byte of the answer. It runs on the HTTP server's
/// thread, and lives as long as a callback of its own does.
class ChatCall : public std::enable_shared_from_this<ChatCall> {
 public:
  using OnSampled = std::function<void(SampledGroup)>;
  using OnRefused = std::function<void(const ApiError&)>;

  struct Plan {
    ApiRequest request;
    SampleRequest sample;  ///< With a draw for each choice, whose `max_new_tokens` fits the context.
    bool in_thought = false;
    /// A stream is sampled this many tokens at a time. With 0 it is sampled whole, and then sent.
    std::int32_t slice_tokens = 0;

    /// Calls one of the two callbacks, now or later.
    std::function<void(SampleRequest, OnSampled, OnRefused)> generate;
    /// Called once, before the answer ends: with the choices, or with none if the call failed or its client left.
    std::function<void(std::span<const Choice>)> on_end;
    Respond respond;
  };

  /// `model` must outlive the call.
  static void start(const ChatModel& model, Plan plan) { std::make_shared<ChatCall>(model, std::move(plan))->sample(); }

  ChatCall(const ChatModel& model, Plan plan);

 private:
  void sample();
  void ask(SampleRequest request, std::function<void(SampledGroup)> then);
  void take(std::size_t index, Response response);
  void read_reply(Choice& choice, std::uint64_t seed) const;
  void ask_for_likeliest(Choice& choice);
  void answer();
  void fail(const ApiError& error);

  const ChatModel& model_;
  Plan plan_;
  ApiAnswer answer_;
  std::vector<Choice> choices_;
  TokenUsage usage_;
  std::int64_t awaited_ = 0;  ///< Requests to the generator.
  bool streaming_ = false;
  bool ended_ = false;
};

}  // namespace troupe
