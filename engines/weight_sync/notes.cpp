#include "engines/weight_sync/notes.h"

#include <stdexcept>

#include "messages/codec.h"

namespace troupe::links {

void Notes::say(const Note& note) {
  conversation_->say(encode_message(note));
}

std::optional<Note> Notes::hear(std::chrono::milliseconds patience) {
  std::optional<Note> note = hear_any(patience);
  while (note && note->topic == Topic::entry) note = hear_any(patience);
  return note;
}

void Notes::set(const std::string& key, const std::string& value) {
  entries_[key] = value;
  say({.topic = Topic::entry, .name = key, .value = value});
}

std::string Notes::get(const std::string& key) {
  while (!entries_.contains(key)) {
    const std::optional<Note> note = hear_any(entry_patience_);
    if (!note || note->topic != Topic::entry) throw std::runtime_error("the other end did not join the link");
  }
  return entries_[key];
}

std::optional<Note> Notes::hear_any(std::chrono::milliseconds patience) {
  const std::optional<std::string> words = conversation_->hear(patience);
  if (!words) return std::nullopt;
  auto note = decode_message<Note>(*words);
  if (note.topic == Topic::entry) entries_[note.name] = note.value;
  return note;
}

}  // namespace troupe::links
