#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engines/agents/branches.h"
#include "engines/chat/api_answer.h"
#include "engines/chat/api_request.h"
#include "engines/chat/chat_model.h"

namespace troupe {

/// Finds the earlier call of an episode that a request continues, so that sampled ids are never encoded again.
///
/// A chat continues a call if it has that call's messages and reply, and the chat template still prints all of them.
/// A completion continues one if its prompt starts with that call's prompt and reply.
class CallHistory {
 public:
  struct Input {
    std::vector<Token> ids;
    std::string text;        ///< The whole prompt, as the template prints it.
    std::uint64_t chat = 0;  ///< A hash of the messages and the template's variables.
  };

  /// The references must outlive it.
  CallHistory(const ChatModel& model, const Branches& branches) : model_(model), branches_(branches) {}

  /// Throws InputError for a request that the template refuses.
  [[nodiscard]] Input input_for(const ApiRequest& request) const;

  void add(ApiRoute route, const Input& input, const Choice& choice, ReplyPlace place);

 private:
  /// Hashes stand for texts, which together would take memory in the square of the episode's length.
  struct Call {
    std::optional<std::uint64_t> chat;  ///< With the reply. Empty for a completion.
    std::size_t text_size = 0;          ///< A chat's prompt, or a completion's prompt and reply.
    std::uint64_t text_hash = 0;
    bool in_thought = false;
    ReplyPlace place;

    [[nodiscard]] bool starts(std::string_view text) const;
  };

  [[nodiscard]] Input chat_input(const ApiRequest& request) const;
  [[nodiscard]] Input completion_input(const ApiRequest& request) const;
  /// `reply` is the index of the call's reply among the request's messages.
  [[nodiscard]] std::optional<std::vector<Token>> continue_chat(const Call& call, const ApiRequest& request,
                                                                std::size_t reply, std::string_view text) const;

  const ChatModel& model_;
  const Branches& branches_;
  std::vector<Call> calls_;
};

}  // namespace troupe
