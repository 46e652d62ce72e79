#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "messages/episodes.h"
#include "messages/fields.h"
#include "messages/steering.h"

/// What a run tells its consoles. Every answer has a bounded size, however long the run.
namespace troupe {

/// The status feed's message.
struct Pulse {
  RunStatus status;
  std::vector<double> busy;            ///< The fraction of recent time that each of the status's workers computed.
  std::map<std::string, double> pace;  ///< Recent means of the time/ and tokens/ metrics.
  double seconds = 0.0;                ///< Since the run last started.

  TROUPE_FIELDS(status, busy, pace, seconds)
};

struct Greeting {
  std::string address;  ///< Of the command socket, as the run knows it.
  std::string feed;

  TROUPE_FIELDS(address, feed)
};

/// The run's latest seconds, one entry each, oldest first.
struct Timeline {
  /// A lane's entry is the percentage of that second that was spent working, or else one of these.
  static constexpr std::uint8_t down = 101;
  static constexpr std::uint8_t paused = 102;
  /// A lane is named after a role ("generator") or a worker ("generator 3"), or else is one of these.
  static constexpr const char* sync_lane = "weight sync";
  static constexpr const char* checkpoint_lane = "checkpoint";

  std::vector<std::int64_t> steps;
  std::map<std::string, std::vector<std::uint8_t>> lanes;
  std::vector<std::int64_t> staleness;  ///< Trained tokens by staleness since the run last started.

  TROUPE_FIELDS(steps, lanes, staleness)
};

/// One metric, averaged over neighbouring steps where there are many.
struct Series {
  std::vector<double> steps;
  std::vector<double> values;
  std::int64_t count = 0;  ///< The number of steps that have the metric.
  double last = 0.0;
  double early = 0.0;   ///< The mean of the first ten steps.
  double recent = 0.0;  ///< The mean of the last ten steps.

  TROUPE_FIELDS(steps, values, count, last, early, recent)
};

struct History {
  /// A series that is not a metric: tokens/trained over time/step.
  static constexpr const char* token_rate = "tokens/s";

  std::int64_t last_step = 0;
  std::map<std::string, Series> series;         ///< The usual metrics, and the one that was asked for.
  std::vector<std::string> names;               ///< Of all the metrics.
  std::map<std::string, std::string> settings;  ///< The few keys of the config that advice depends on.

  TROUPE_FIELDS(last_step, series, names, settings)
};

struct SampleFilter {
  std::int64_t first_step = 0;
  std::int64_t last_step = std::numeric_limits<std::int64_t>::max();
  double least_reward = -std::numeric_limits<double>::infinity();
  double most_reward = std::numeric_limits<double>::infinity();
  std::string verdict;  ///< Empty matches any, as does an empty source.
  std::string source;
  std::vector<std::string> texts;  ///< Each must be in the prompt or the response, in either case.
  bool evaluation = false;         ///< Reads evaluations' responses in place of the trained ones.

  bool operator==(const SampleFilter&) const = default;
  TROUPE_FIELDS(first_step, last_step, least_reward, most_reward, verdict, source, texts, evaluation)
};

/// As an offset in a file: wherever it ends now.
inline constexpr std::int64_t end_of_file = std::numeric_limits<std::int64_t>::max();

struct SampleQuery {
  SampleFilter filter;
  std::int64_t from = end_of_file;
  bool backwards = true;

  bool operator==(const SampleQuery&) const = default;
  TROUPE_FIELDS(filter, from, backwards)
};

struct SampleRow {
  std::int64_t offset = 0;  ///< Of its line in samples.jsonl.
  std::int64_t step = 0;
  std::int64_t row = 0;
  std::int64_t sample = 0;
  std::optional<double> reward;  ///< None if the reward abstained.
  std::string verdict;
  std::string answer;
  std::string finish;
  std::string opening;  ///< The start of the response.
  std::string source;

  TROUPE_FIELDS(offset, step, row, sample, reward, verdict, answer, finish, opening, source)
};

/// The matches between two offsets, in the file's order. A search that is cut short may have found none.
struct SamplePage {
  std::vector<SampleRow> rows;
  std::int64_t begin = 0;
  std::int64_t end = 0;
  bool more_before = false;
  bool more_after = false;

  TROUPE_FIELDS(rows, begin, end, more_before, more_after)
};

struct SampleText {
  SampleRow row;
  std::string prompt;
  std::string label;
  std::string response;
  std::vector<std::string> pieces;  ///< Each token's text. Empty, like the next two, unless tokens are logged.
  std::vector<float> logprobs;
  std::vector<std::int64_t> versions;
  std::vector<Turn> turns;  ///< Of an episode.

  TROUPE_FIELDS(row, prompt, label, response, pieces, logprobs, versions, turns)
};

struct SampleGroup {
  std::vector<SampleRow> rows;
  std::vector<SampleText> texts;  ///< Of the response that was asked for, and the next few of its group.

  TROUPE_FIELDS(rows, texts)
};

struct LogQuery {
  std::string name;  ///< One of LogPage::names. Any other means the first.
  std::int64_t end = end_of_file;

  bool operator==(const LogQuery&) const = default;
  TROUPE_FIELDS(name, end)
};

struct LogPage {
  std::vector<std::string> names;
  std::string name;
  std::vector<std::string> lines;
  std::int64_t begin = 0;
  std::int64_t end = 0;

  TROUPE_FIELDS(names, name, lines, begin, end)
};

enum class Topic : std::uint8_t { greeting, pulse, command, timeline, history, samples, group, logs };
constexpr Topic last_value(Topic /*type*/) {
  return Topic::logs;
}

/// A request on the command socket. The reply has two frames: an error's text, or else nothing, and the answer.
struct Question {
  Topic topic = Topic::greeting;
  Command command;
  SampleQuery samples;  ///< For `group`, `from` is the response's offset.
  LogQuery logs;
  std::string metric;  ///< For `history`.

  TROUPE_FIELDS(topic, command, samples, logs, metric)
};

}  // namespace troupe
