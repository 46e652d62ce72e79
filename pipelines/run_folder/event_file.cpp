#include "pipelines/run_folder/event_file.h"

#include <boost/crc.hpp>
#include <event.pb.h>
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <fstream>

// An event file is a series of TFRecords, each with an Event in Protocol Buffers' encoding.
namespace troupe {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "event files are little-endian");

constexpr const char* name_start = "events.out.tfevents.";
constexpr const char* name_end = ".troupe";

using Crc32c = boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true>;

/// The first event has only a time and the format's name.
constexpr std::uint64_t max_first_event_bytes = 256;

template <class Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

/// TFRecord masks its checksums in this way.
std::string with_checksum(const std::string& bytes) {
  Crc32c crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return bytes + bytes_of(std::rotr(static_cast<std::uint32_t>(crc.checksum()), 15) + 0xA282EAD8U);
}

std::string record(const tensorboard::Event& event) {
  const std::string bytes = event.SerializeAsString();
  return with_checksum(bytes_of(std::uint64_t{bytes.size()})) + with_checksum(bytes);
}

std::string scalars(double wall_time, std::int64_t step, const Metrics& metrics) {
  tensorboard::Event event;
  event.set_wall_time(wall_time);
  event.set_step(step);
  for (const auto& [name, value] : metrics) {
    tensorboard::Summary::Value& scalar = *event.mutable_summary()->add_value();
    scalar.set_tag(name);
    scalar.set_simple_value(static_cast<float>(value));
  }
  return record(event);
}

double now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

double first_launch(const fs::path& folder) {
  const std::vector<fs::path> files = event_files_in(folder);
  if (files.empty()) return now();
  std::ifstream stream(files.front(), std::ios::binary);
  std::uint64_t size = 0;
  stream.read(reinterpret_cast<char*>(&size), sizeof(size)).ignore(sizeof(std::uint32_t));
  std::string bytes(std::min(size, max_first_event_bytes), '\0');
  tensorboard::Event first;
  if (!stream.read(bytes.data(), std::ssize(bytes)) || !first.ParseFromString(bytes)) return now();
  return first.wall_time() > 0.0 && first.wall_time() < now() ? first.wall_time() : now();
}

fs::path new_file_in(const fs::path& folder) {
  fs::create_directories(folder);
  return folder / fmt::format("{}{:.6f}{}", name_start, now(), name_end);
}

}  // namespace

std::vector<fs::path> event_files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(name_start) && name.ends_with(name_end)) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

EventFile::EventFile(const fs::path& folder) : past_time_(first_launch(folder)), file_(new_file_in(folder)) {
  tensorboard::Event first;
  first.set_wall_time(past_time_);
  first.set_file_version("brain.Event:2");
  file_.append(record(first));
  for (const fs::path& earlier : event_files_in(folder)) {
    if (earlier != file_.path()) fs::remove(earlier);
  }
}

void EventFile::add(std::int64_t step, const Metrics& metrics) {
  file_.append(scalars(now(), step, metrics));
}

void EventFile::add_past(std::int64_t step, const Metrics& metrics) {
  if (const auto seconds = metrics.find("time/step"); seconds != metrics.end()) past_time_ += seconds->second;
  file_.append(scalars(std::min(past_time_, now()), step, metrics));
}

}  // namespace troupe
