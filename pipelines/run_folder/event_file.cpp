#include "pipelines/run_folder/event_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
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

/// Each is a field's number times 8, plus its wire type.
namespace tag {
constexpr char event_wall_time = 1 * 8 + 1;
constexpr char event_step = 2 * 8 + 0;
constexpr char event_file_version = 3 * 8 + 2;
constexpr char event_summary = 5 * 8 + 2;
constexpr char summary_value = 1 * 8 + 2;
constexpr char value_name = 1 * 8 + 2;
constexpr char value_number = 2 * 8 + 5;
}  // namespace tag

/// After the first record's length, that length's checksum, and the tag.
constexpr std::streamoff first_wall_time_offset = sizeof(std::uint64_t) + sizeof(std::uint32_t) + 1;

constexpr std::array<std::uint32_t, 256> crc32c_table = [] {
  std::array<std::uint32_t, 256> table{};
  for (std::uint32_t byte = 0; byte < table.size(); ++byte) {
    std::uint32_t crc = byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ ((crc & 1U) != 0 ? 0x82F63B78U : 0U);
    table[byte] = crc;
  }
  return table;
}();

template <class Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::string with_checksum(const std::string& bytes) {
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) crc = crc32c_table[(crc ^ byte) & 0xFFU] ^ (crc >> 8U);
  return bytes + bytes_of(std::rotr(~crc, 15) + 0xA282EAD8U);
}

std::string varint(std::uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7U) bytes += static_cast<char>(number | 0x80U);
  return bytes + static_cast<char>(number);
}

std::string nested(char field, const std::string& bytes) {
  return field + varint(bytes.size()) + bytes;
}

std::string record(double wall_time, const std::string& fields) {
  const std::string event = tag::event_wall_time + bytes_of(wall_time) + fields;
  return with_checksum(bytes_of(std::uint64_t{event.size()})) + with_checksum(event);
}

std::string scalars(double wall_time, std::int64_t step, const Metrics& metrics) {
  std::string summary;
  for (const auto& [name, value] : metrics) {
    summary += nested(tag::summary_value,
                      nested(tag::value_name, name) + tag::value_number + bytes_of(static_cast<float>(value)));
  }
  return record(wall_time,
                tag::event_step + varint(static_cast<std::uint64_t>(step)) + nested(tag::event_summary, summary));
}

double now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

double first_launch(const fs::path& folder) {
  const std::vector<fs::path> files = event_files_in(folder);
  if (files.empty()) return now();
  std::ifstream stream(files.front(), std::ios::binary);
  double time = 0.0;
  stream.seekg(first_wall_time_offset).read(reinterpret_cast<char*>(&time), sizeof(time));
  return stream && time > 0.0 && time < now() ? time : now();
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
  file_.append(record(past_time_, nested(tag::event_file_version, "brain.Event:2")));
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
