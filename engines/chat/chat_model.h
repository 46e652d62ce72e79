#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "engines/chat/reply_format.h"
#include "engines/text/text_codec.h"

namespace troupe {

struct ApiRequest;

/// What the endpoint knows of its model. Safe to share between threads. Calls throw InputError.
class ChatModel {
 public:
  ChatModel(std::shared_ptr<const TextCodec> text, std::int64_t context);

  [[nodiscard]] const TextCodec& text() const { return *text_; }
  [[nodiscard]] const ReplyFormat& format() const { return format_; }

  /// Refuses what the model cannot take, before any time goes into it. Then adds the chat template's `defaults` to the
  /// request's own variables.
  void prepare(ApiRequest& request, const nlohmann::ordered_json& defaults) const;

  /// The whole prompt of a prepared request.
  [[nodiscard]] EncodedText encode(const ApiRequest& request) const;

  /// Refuses a prompt that leaves no room for the request's reply.
  void check_room(const ApiRequest& request, std::size_t prompt_tokens) const;

  /// The most tokens that the request's reply may have.
  [[nodiscard]] std::int64_t room(const ApiRequest& request, std::size_t prompt_tokens) const;

 private:
  std::shared_ptr<const TextCodec> text_;
  ReplyFormat format_;
  std::int64_t context_;
  std::size_t longest_token_ = 1;  ///< In bytes.
};

}  // namespace troupe
