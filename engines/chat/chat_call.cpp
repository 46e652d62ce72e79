#include "engines/chat/chat_call.h"

#include <algorithm>

#include "engines/chat/reply_text.h"

namespace troupe {
namespace {

constexpr const char* event_stream_type = "text/event-stream";

/// Leaves out what the next tokens may yet turn into a character, a stop string or the end of the turn.
void hold_back_unfinished(std::string& text, const std::vector<std::string>& stops, const std::string& end_tag) {
  constexpr std::string_view replacement = "\xef\xbf\xbd";
  while (text.ends_with(replacement)) text.resize(text.size() - replacement.size());
  std::size_t held = unfinished_marker(text, end_tag);
  for (const std::string& stop : stops) held = std::max(held, unfinished_marker(text, stop));
  text.resize(text.size() - held);
}

}  // namespace

ChatCall::ChatCall(const ChatModel& model, Plan plan)
    : model_(model), plan_(std::move(plan)), answer_(plan_.request, model.text()) {
  for (Draw& draw : plan_.sample.draws) {
    const std::size_t first = draw.begun.tokens.size();
    choices_.push_back({.response = std::exchange(draw.begun, {}), .first = first});
  }
  usage_.prompt = static_cast<std::int64_t>(plan_.sample.prompt.size() + choices_.front().first);
  // Scoring after each slice would take quadratic time.
  if (!plan_.request.stream || plan_.request.top_logprobs > 0) plan_.slice_tokens = 0;
}

void ChatCall::sample() {
  ++awaited_;  // So that an answer which comes at once does not end the round.
  if (plan_.slice_tokens == 0) {
    SampleRequest request = plan_.sample;
    for (std::size_t index = 0; index < choices_.size(); ++index) {
      request.draws[index].begun = std::move(choices_[index].response);
    }
    ask(std::move(request), [this](SampledGroup group) {
      usage_.cached = group.cached_tokens;
      for (std::size_t index = 0; index < choices_.size(); ++index) take(index, std::move(group.responses.at(index)));
    });
  }
  // Each choice is a request of its own, since the generator keeps the KV cache only of a lone response.
  for (std::size_t index = 0; plan_.slice_tokens > 0 && index < choices_.size() && !ended_; ++index) {
    if (choices_[index].finished) continue;
    SampleRequest request = plan_.sample;
    request.draws = {plan_.sample.draws[index]};
    Draw& draw = request.draws.front();
    draw.begun = std::move(choices_[index].response);
    draw.max_new_tokens =
        std::min(draw.max_new_tokens, static_cast<std::int32_t>(draw.begun.tokens.size()) + plan_.slice_tokens);
    ask(std::move(request), [this, index](SampledGroup group) {
      if (index == 0 && !streaming_) usage_.cached = group.cached_tokens;
      take(index, std::move(group.responses.at(0)));
    });
  }
  if (--awaited_ == 0 && !ended_) answer();
}

void ChatCall::ask(SampleRequest request, std::function<void(SampledGroup)> then) {
  ++awaited_;
  const auto on_sampled = [self = shared_from_this(), take_group = std::move(then)](SampledGroup group) {
    try {
      if (!self->ended_) take_group(std::move(group));
      if (--self->awaited_ == 0 && !self->ended_) self->answer();
    } catch (const std::exception&) {
      self->fail(ApiError::current());
    }
  };
  plan_.generate(std::move(request), on_sampled,
                 [self = shared_from_this()](const ApiError& error) { self->fail(error); });
}

void ChatCall::take(std::size_t index, Response response) {
  Choice& choice = choices_[index];
  const Draw& draw = plan_.sample.draws[index];
  choice.finished =
      plan_.slice_tokens == 0 || response.finish == Finish::stop || std::ssize(response.tokens) >= draw.max_new_tokens;
  choice.response = std::move(response);
  read_reply(choice, draw.seed);
  if (plan_.request.top_logprobs > 0) ask_for_likeliest(choice);
}

void ChatCall::read_reply(Choice& choice, std::uint64_t seed) const {
  const ApiRequest& request = plan_.request;
  std::string text = reply_text(choice.tokens(), choice.response.finish, model_.text());
  std::size_t end = text.size();
  for (const std::string& stop : request.sampling.stop) end = std::min(end, text.find(stop));
  choice.trimmed = end < text.size();
  text.resize(end);
  if (!choice.finished) hold_back_unfinished(text, request.sampling.stop, model_.text().end_of_turn_text());

  if (request.route == ApiRoute::completion) {
    choice.reply = {.content = std::move(text)};
  } else if (choice.finished) {
    choice.reply = model_.format().parse(text, plan_.in_thought, request.callable_tools, seed);
  } else {
    choice.reply = model_.format().parse_so_far(text, plan_.in_thought, !request.callable_tools.empty());
  }
  if (!request.parallel_calls && choice.reply.calls.size() > 1) {
    choice.reply.calls.resize(1);
    choice.trimmed = true;
  }
}

void ChatCall::ask_for_likeliest(Choice& choice) {
  const auto width = std::min<std::size_t>(plan_.request.top_logprobs, model_.text().vocabulary_size());
  SampleRequest request{.prompt = plan_.sample.prompt,
                        .draws = {{.max_new_tokens = 1}},
                        .score_prompt = static_cast<std::int32_t>(width)};
  request.prompt.insert(request.prompt.end(), choice.response.tokens.begin(), choice.response.tokens.end());
  ask(std::move(request), [&choice, width](const SampledGroup& group) {
    const auto kept = static_cast<std::ptrdiff_t>(choice.tokens().size() * width);
    const PromptScores& all = group.prompt;
    if (std::ssize(all.likeliest) < kept) throw std::runtime_error("the generator does not score prompts");
    choice.top.likeliest.assign(all.likeliest.end() - kept, all.likeliest.end());
    choice.top.likeliest_logprobs.assign(all.likeliest_logprobs.end() - kept, all.likeliest_logprobs.end());
  });
}

void ChatCall::answer() {
  HttpResponse response{.body =
                            plan_.request.stream ? answer_.events(choices_, usage_) : answer_.whole(choices_, usage_)};
  if (plan_.request.stream) response.type = event_stream_type;
  if (std::ranges::all_of(choices_, &Choice::finished)) {
    ended_ = true;
    plan_.on_end(choices_);
  } else {
    streaming_ = true;
    response.then = [self = shared_from_this()](bool sent) {
      if (sent) {
        self->sample();
      } else {
        self->plan_.on_end({});
      }
    };
  }
  plan_.respond(std::move(response));
}

void ChatCall::fail(const ApiError& error) {
  if (std::exchange(ended_, true)) return;
  plan_.on_end({});
  HttpResponse response = error.response();
  if (streaming_) response.body = "data: " + response.body + "\n\n";
  plan_.respond(std::move(response));
}

}  // namespace troupe
