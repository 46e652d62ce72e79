#include "engines/data/arrow_rows.h"

#include "engines/support/error.h"

#ifndef TROUPE_PARQUET

void troupe::read_parquet_rows(const std::string& /*path*/, const RowVisitor& /*visit*/) {
  throw InputError(
      "is Parquet, which this build cannot read; build with -DTROUPE_PARQUET=ON, or save it as JSON Lines");
}

void troupe::read_arrow_rows(const std::string& /*path*/, const RowVisitor& /*visit*/) {
  throw InputError("is Arrow, which this build cannot read; build with -DTROUPE_PARQUET=ON, or save it as JSON Lines");
}

#else

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>
#include <parquet/properties.h>
#include <spdlog/fmt/fmt.h>

#include <cmath>
#include <utility>

#include "engines/data/json_text.h"
#include "engines/data/key_names.h"
#include "engines/support/interrupt.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {
namespace {

using arrow::Array;
using Type = arrow::Type;

constexpr std::int64_t batch_rows = 512;
constexpr std::int64_t buffer_bytes = 1 << 20;

[[noreturn]] void refuse(const std::string& reason) {
  throw InputError("cannot be read as Parquet or Arrow (" + repair_utf8(reason) +
                   "); if it was cut short, copy it again");
}

void check(const arrow::Status& status) {
  if (!status.ok()) refuse(status.message());
}

template <class T>
T checked(arrow::Result<T> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

template <class T>
const T& as(const Array& array) {
  return static_cast<const T&>(array);
}

/// Writes Arrow values as JSON.
class RowWriter {
 public:
  explicit RowWriter(std::string& json) : json_(json) {}

  /// An Arrow struct has every field that any row has, so null fields are left out below the top level.
  void write_struct(const arrow::StructArray& array, std::int64_t index, bool keep_nulls = false) {
    json_ += '{';
    for (int field = 0; field < array.num_fields(); ++field) {
      const Array& values = *array.field(field);
      if (!keep_nulls && values.IsNull(index)) continue;
      separate();
      field_name_ = array.type()->field(field)->name();
      append_json_string(json_, field_name_);
      json_ += ':';
      write(values, index);
    }
    json_ += '}';
  }

 private:
  void separate() {
    if (json_.back() != '{' && json_.back() != '[') json_ += ',';
  }

  void write(const Array& array, std::int64_t index) {
    if (json_.size() > max_row_bytes) return;
    array.IsNull(index) ? void(json_ += "null") : write_value(array, index);
  }

  void write_value(const Array& array, std::int64_t index) {
    switch (array.type_id()) {
      case Type::STRING:
        return append_json_string(json_, as<arrow::StringArray>(array).GetView(index));
      case Type::LARGE_STRING:
        return append_json_string(json_, as<arrow::LargeStringArray>(array).GetView(index));
      case Type::DOUBLE:
        return write_real(as<arrow::DoubleArray>(array).Value(index));
      case Type::FLOAT:
        return write_real(as<arrow::FloatArray>(array).Value(index));
      case Type::STRUCT:
        return write_struct(as<arrow::StructArray>(array), index);
      case Type::LIST:
        return write_list(as<arrow::ListArray>(array), index);
      case Type::LARGE_LIST:
        return write_list(as<arrow::LargeListArray>(array), index);
      case Type::LIST_VIEW:
        return write_list(as<arrow::ListViewArray>(array), index);
      case Type::LARGE_LIST_VIEW:
        return write_list(as<arrow::LargeListViewArray>(array), index);
      case Type::FIXED_SIZE_LIST:
        return write_list(as<arrow::FixedSizeListArray>(array), index);
      case Type::MAP:
        return write_map(as<arrow::MapArray>(array), index);
      case Type::DICTIONARY: {
        const auto& coded = as<arrow::DictionaryArray>(array);
        return write(*coded.dictionary(), coded.GetValueIndex(index));
      }
      case Type::EXTENSION:
        return write_extension(as<arrow::ExtensionArray>(array), index);
      default:
        return write_scalar(*checked(array.GetScalar(index)));
    }
  }

  template <class Real>
  void write_real(Real number) {
    const std::string text = std::isfinite(number) ? fmt::format("{}", number) : "null";
    json_ += text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
  }

  template <class List>
  void write_list(const List& list, std::int64_t index) {
    json_ += '[';
    for (std::int64_t item = 0; item < list.value_length(index) && json_.size() <= max_row_bytes; ++item) {
      separate();
      write(*list.values(), list.value_offset(index) + item);
    }
    json_ += ']';
  }

  void write_map(const arrow::MapArray& map, std::int64_t index) {
    json_ += '{';
    for (std::int64_t item = map.value_offset(index); item < map.value_offset(index + 1); ++item) {
      separate();
      append_json_string(json_, checked(map.keys()->GetScalar(item))->ToString());
      json_ += ':';
      write(*map.items(), item);
    }
    json_ += '}';
  }

  /// The `datasets` library stores fields of mixed shape, such as tool calls, as JSON.
  void write_extension(const arrow::ExtensionArray& array, std::int64_t index) {
    if (array.extension_type()->extension_name() == "arrow.json") {
      json_ += checked(array.storage()->GetScalar(index))->ToString();
    } else {
      write(*array.storage(), index);
    }
  }

  void write_scalar(const arrow::Scalar& scalar) {
    const Type::type type = scalar.type->id();
    if (arrow::is_nested(type)) {
      throw InputError("has a column of the type " + repair_utf8(scalar.type->ToString()) + "; store it as JSON text");
    }
    if (const auto* binary = dynamic_cast<const arrow::BaseBinaryScalar*>(&scalar)) {
      if (is_valid_utf8(binary->view())) return append_json_string(json_, binary->view());
      // Other binary values become null. Media keep the form that `datasets` gives them, so that the row check sees
      // them.
      json_ += media_kind(plain_name(field_name_)).empty() ? "null" : R"({"bytes":null})";
    } else if (arrow::is_integer(type) || type == Type::BOOL) {
      json_ += scalar.ToString();
    } else {
      append_json_string(json_, scalar.ToString());
    }
  }

  std::string& json_;
  std::string_view field_name_;
};

std::unique_ptr<parquet::arrow::FileReader> open(const std::string& path) {
  parquet::ReaderProperties reading;
  reading.enable_buffered_stream();
  reading.set_buffer_size(buffer_bytes);
  reading.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties converting(/*use_threads=*/false);
  converting.set_pre_buffer(false);
  converting.set_batch_size(batch_rows);
  converting.set_arrow_extensions_enabled(true);
  parquet::arrow::FileReaderBuilder builder;
  check(builder.OpenFile(path, /*memory_map=*/false, reading));
  return checked(builder.properties(converting)->Build());
}

/// `count` is the number of rows before this batch.
void visit_batch(const arrow::RecordBatch& batch, std::size_t& count, const RowVisitor& visit) {
  throw_if_interrupted();
  const auto rows = checked(batch.ToStructArray());
  for (std::int64_t index = 0; index < rows->length(); ++index) {
    RawRow row{.item = ++count};
    RowWriter(row.json).write_struct(*rows, index, /*keep_nulls=*/true);
    if (row.json.size() > max_row_bytes) {
      throw InputError(fmt::format("row {} is over {} MiB; remove it", count, max_row_bytes >> 20U));
    }
    visit(std::move(row));
  }
}

}  // namespace

void read_parquet_rows(const std::string& path, const RowVisitor& visit) try {
  const auto file = open(path);
  const auto batches = checked(file->GetRecordBatchReader());
  std::size_t count = 0;
  while (const auto batch = checked(batches->Next())) {
    check(batch->Validate());
    visit_batch(*batch, count, visit);
  }
} catch (const parquet::ParquetException& error) {
  refuse(error.what());
}

void read_arrow_rows(const std::string& path, const RowVisitor& visit) {
  constexpr std::string_view file_magic = "ARROW1";
  const auto file = checked(arrow::io::ReadableFile::Open(path));
  const bool is_stream = checked(file->Read(file_magic.size()))->ToString() != file_magic;
  check(file->Seek(0));
  auto options = arrow::ipc::IpcReadOptions::Defaults();
  options.use_threads = false;
  std::size_t count = 0;
  // Arrow's offsets come straight from the file, so each one is validated.
  const auto visit_valid = [&](const arrow::RecordBatch& batch) {
    check(batch.ValidateFull());
    visit_batch(batch, count, visit);
  };
  if (is_stream) {
    const auto batches = checked(arrow::ipc::RecordBatchStreamReader::Open(file, options));
    while (const auto batch = checked(batches->Next())) visit_valid(*batch);
  } else {
    const auto batches = checked(arrow::ipc::RecordBatchFileReader::Open(file, options));
    for (int index = 0; index < batches->num_record_batches(); ++index) {
      visit_valid(*checked(batches->ReadRecordBatch(index)));
    }
  }
}

}  // namespace troupe

#endif
