#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engines/distributed/rank_group.h"
#include "engines/weight_sync/conversation.h"
#include "messages/fields.h"

/// What the ends of a link say to each other. The receiver asks, and the sender answers in kind or with a refusal.
namespace troupe::links {

enum class Topic : std::uint8_t {
  hello,    ///< `name` is the receiver's device. After the answer both ends connect.
  entry,    ///< Of their rendezvous, from either end. It has no answer.
  names,    ///< Of an offer, which the sender keeps from now on.
  tensor,   ///< After the answer, which has its shape, its values cross the wire.
  finish,   ///< The sender may let go of the offer. It has no answer.
  refusal,  ///< `value` says why.
};
constexpr Topic last_value(Topic /*type*/) {
  return Topic::refusal;
}

struct Note {
  Topic topic = Topic::hello;
  std::uint64_t offer = 0;
  std::string name;
  std::string value;
  bool bf16 = false;
  std::vector<std::string> names;
  std::vector<std::int64_t> shape;

  TROUPE_FIELDS(topic, offer, name, value, bf16, names, shape)
};

/// Notes over a conversation, which must outlive it. It is also the rendezvous of the link's two ranks.
class Notes final : public Rendezvous {
 public:
  Notes(Conversation& conversation, std::chrono::milliseconds entry_patience)
      : conversation_(&conversation), entry_patience_(entry_patience) {}

  void say(const Note& note);

  /// The next that is no entry, or nothing if none came in time.
  std::optional<Note> hear(std::chrono::milliseconds patience);

  void set(const std::string& key, const std::string& value) override;
  std::string get(const std::string& key) override;

 private:
  std::optional<Note> hear_any(std::chrono::milliseconds patience);

  Conversation* conversation_;
  std::chrono::milliseconds entry_patience_;
  std::map<std::string, std::string> entries_;
};

}  // namespace troupe::links
