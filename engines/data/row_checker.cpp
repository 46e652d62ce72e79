#include "engines/data/row_checker.h"

#include <sched.h>
#include <spdlog/fmt/fmt.h>
#include <xxhash.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "engines/data/columns_checksum.h"
#include "engines/data/data_files.h"
#include "engines/data/row.h"
#include "engines/support/error.h"
#include "engines/support/interrupt.h"
#include "engines/text/jinja/limit_error.h"

namespace troupe {
namespace {

constexpr std::size_t max_listed_rows = 20;
constexpr std::size_t batch_bytes = 2U << 20U;
constexpr std::size_t rows_per_check = 8192;
constexpr int max_threads = 16;

std::size_t thread_count() {
  cpu_set_t cores;
  return ::sched_getaffinity(0, sizeof cores, &cores) == 0 ? std::clamp(CPU_COUNT(&cores), 1, max_threads) : 1;
}

struct PendingRow {
  const DataFile* file;
  RawRow raw;
  RowInfo info;
  std::uint64_t columns_checksum = 0;

  [[nodiscard]] std::string place() const { return place_in(file->name); }

  [[nodiscard]] std::string place_in(const std::string& name) const {
    const std::string line = raw.line > 0 ? fmt::format("{}:{}", name, raw.line) : name;
    return raw.item > 0 ? fmt::format("{}, row {}", line, raw.item) : line;
  }
};

/// The first few causes of bad rows. Each is reported once, with the first rows that have it.
class Complaints {
 public:
  void add(const PendingRow& row) {
    auto cause = std::ranges::find(causes_, row.raw.trouble, &Cause::text);
    if (cause != causes_.end()) {
      if (++cause->rows > max_listed_rows) return;
      const std::string& name = row.file->name;
      cause->others += (cause->rows > 2 ? "; " : "") +
                       row.place_in(row.file == cause->file ? name.substr(name.rfind('/') + 1) : name);
    } else if (causes_.size() < max_listed_rows) {
      causes_.push_back({.text = row.raw.trouble, .file = row.file, .first = row.place()});
    } else {
      ++unlisted_;
    }
  }

  [[nodiscard]] std::string text() const {
    std::string lines;
    for (const Cause& cause : causes_) {
      lines += fmt::format("\n  {}: {}", cause.first, cause.text);
      if (cause.rows > 1) lines += "\n    the same at " + cause.others;
      if (cause.rows > max_listed_rows) lines += fmt::format("; and {} more", cause.rows - max_listed_rows);
    }
    return unlisted_ > 0 ? fmt::format("{}\n  and {} more", lines, unlisted_) : lines;
  }

 private:
  struct Cause {
    std::string text;
    const DataFile* file;
    std::string first;
    std::string others;
    std::size_t rows = 1;
  };

  std::vector<Cause> causes_;
  std::size_t unlisted_ = 0;
};

using Batch = std::vector<PendingRow>;

/// Threads that last from batch to batch, since each builds up its own cache of tokenised words.
class Workers {
 public:
  std::future<Batch> submit(std::packaged_task<Batch()> task) {
    std::future<Batch> result = task.get_future();
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    if (threads_.size() < size) threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
    waiting_.notify_one();
    return result;
  }

  const std::size_t size = thread_count();

 private:
  void work(const std::stop_token& stop) {
    const InterruptScope scope(stop);
    for (;;) {
      std::unique_lock lock(mutex_);
      if (!waiting_.wait(lock, stop, [&] { return !tasks_.empty(); })) return;
      std::packaged_task<Batch()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any waiting_;
  std::deque<std::packaged_task<Batch()>> tasks_;
  std::vector<std::jthread> threads_;
};

/// Sorts rows into usable and bad ones. Batches are checked on other threads, and counted in their order.
class RowChecker {
 public:
  explicit RowChecker(const RowCheck& check) : check_(check) {}

  void add(const DataFile& file, RawRow row) {
    bytes_ += row.json.size();
    batch_.push_back({.file = &file, .raw = std::move(row)});
    if (bytes_ < batch_bytes && batch_.size() < rows_per_check) return;
    bytes_ = 0;
    running_.push_back(workers_.submit(std::packaged_task<Batch()>(
        [this, batch = std::exchange(batch_, {})]() mutable { return checked(std::move(batch)); })));
    drain(2 * workers_.size);
  }

  CheckedRows finish(const std::string& name, BadRows policy) {
    drain(0);
    for (const PendingRow& row : checked(std::move(batch_))) count(row);
    if (rows() == 0) throw InputError(name + R"(: has no rows; write one a line, as in {"prompt": ..., "label": ...})");
    if (store_->size() == 0) throw InputError(bad_row_report(name, "cannot be used"));
    if (bad_rows_ > 0 && policy == BadRows::error) {
      throw InputError(bad_row_report(name, "cannot be used; correct them, or set data.bad_rows: skip"));
    }
    CheckedRows result{.rows = store_, .summary = summary()};
    if (bad_rows_ > 0) result.warnings.push_back(bad_row_report(name, "are skipped"));
    for (const auto& [warning, rows] : warned_) {
      const std::string others = rows.count > 1 ? fmt::format(" (and {} more)", rows.count - 1) : "";
      result.warnings.push_back(fmt::format("{}{}: {}", rows.first, others, warning));
    }
    return result;
  }

 private:
  struct WarnedRows {
    std::string first;
    std::size_t count = 0;
  };

  [[nodiscard]] std::size_t rows() const { return store_->size() + bad_rows_; }

  [[nodiscard]] Batch checked(Batch batch) const {
    for (PendingRow& row : batch) {
      throw_if_interrupted();
      try {
        if (!row.raw.trouble.empty()) continue;
        const Row parsed(row.raw.json);
        row.info = check_(parsed);
        row.columns_checksum = columns_checksum(parsed.exact_fields());
      } catch (const jinja::LimitError& error) {
        throw jinja::LimitError(fmt::format("{}: {}; no more rows are tried", row.place(), error.what()));
      } catch (const InputError& error) {
        row.raw.trouble = error.what();
      }
    }
    return batch;
  }

  void drain(std::size_t left) {
    for (; running_.size() > left; running_.pop_front()) {
      throw_if_interrupted();
      for (const PendingRow& row : running_.front().get()) count(row);
    }
  }

  void count(const PendingRow& row) {
    if (!row.raw.trouble.empty()) {
      ++bad_rows_;
      complaints_.add(row);
      return;
    }
    const std::string& identity = row.info.identity;
    checksum_ = XXH3_64bits_withSeed(identity.data(), identity.size(), checksum_ + rows());
    columns_checksum_ =
        XXH3_64bits_withSeed(&row.columns_checksum, sizeof row.columns_checksum, columns_checksum_ + rows());
    store_->add(rows(), row.raw.json);
    ++lengths_[row.info.tokens];
    for (const std::string_view warning : row.info.warnings) {
      if (WarnedRows& warned = warned_[warning]; warned.count++ == 0) warned.first = row.place();
    }
  }

  /// The least length that `percent` of the rows do not exceed.
  [[nodiscard]] std::size_t percentile(std::size_t percent) const {
    std::size_t covered = 0;
    for (const auto& [length, rows] : lengths_) {
      covered += rows;
      if (100 * covered >= percent * store_->size()) return length;
    }
    return 0;
  }

  [[nodiscard]] DataSummary summary() const {
    return {.rows = store_->size(),
            .skipped = bad_rows_,
            .shortest = percentile(0),
            .median = percentile(50),
            .p90 = percentile(90),
            .p99 = percentile(99),
            .longest = percentile(100),
            .checksum = checksum_,
            .columns_checksum = columns_checksum_};
  }

  [[nodiscard]] std::string bad_row_report(const std::string& name, std::string_view outcome) const {
    return fmt::format("{}: {} of {} rows {}{}", name, bad_rows_, rows(), outcome, complaints_.text());
  }

  const RowCheck& check_;
  Batch batch_;
  std::size_t bytes_ = 0;
  std::shared_ptr<RowStore> store_ = std::make_shared<RowStore>();
  std::map<std::size_t, std::size_t> lengths_;
  std::uint64_t checksum_ = 0;
  std::uint64_t columns_checksum_ = 0;
  std::size_t bad_rows_ = 0;
  Complaints complaints_;
  std::map<std::string_view, WarnedRows> warned_;
  std::deque<std::future<Batch>> running_;
  Workers workers_;  ///< Declared last, so that its threads stop before other members are destroyed.
};

}  // namespace

CheckedRows check_rows(const DataSource& source, const DataSettings& settings, const RowCheck& check) {
  const std::vector<DataFile> files = list_data_files(source);
  RowChecker checker(check);
  std::map<std::string, std::vector<std::string>> names_by_format;
  for (const DataFile& file : files) {
    try {
      const std::string format = read_data_file(file, settings, [&](RawRow row) { checker.add(file, std::move(row)); });
      if (!format.empty()) names_by_format[format].push_back(file.name);
    } catch (const jinja::LimitError&) {
      throw;  // The error already names its row, which may be in an earlier file.
    } catch (const InputError& error) {
      throw InputError(file.name + ": " + error.what());
    }
  }
  std::string name;
  for (const std::string& part : source) name += (name.empty() ? "" : ", ") + part;
  CheckedRows checked = checker.finish(name, settings.bad_rows);
  checked.summary.files = files.size();
  for (const auto& [format, names] : names_by_format) {
    const std::string others = names.size() > 1 ? fmt::format(" (and {} more)", names.size() - 1) : "";
    checked.summary.formats.push_back(fmt::format("{}{}: {}", names.front(), others, format));
  }
  return checked;
}

}  // namespace troupe
