#include "trainer/train/watch/tensorboard.h"

#include <array>
#include <bit>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace weft::trainer {
namespace {

constexpr std::string_view kFilePrefix = "events.out.tfevents.";
constexpr std::string_view kFileSuffix = ".weft";

// Field numbers from TensorBoard's event.proto and summary.proto. So few need no protobuf library.
enum EventField { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7 };
enum SummaryField { kValue = 1 };
enum ValueField { kTag = 1, kSimpleValue = 2 };
enum SessionLogField { kStatus = 1 };
constexpr int kSessionStart = 1;

template <typename T>
std::string LittleEndian(T value) {
  const auto bytes = std::bit_cast<std::array<char, sizeof(T)>>(value);
  return {bytes.begin(), bytes.end()};
}

std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string IntegerField(int field, uint64_t value) { return Varint(field << 3) + Varint(value); }
std::string DoubleField(int field, double value) {
  return Varint(field << 3 | 1) + LittleEndian(value);
}
std::string BytesField(int field, std::string_view bytes) {
  return absl::StrCat(Varint(field << 3 | 2), Varint(bytes.size()), bytes);
}
std::string FloatField(int field, float value) {
  return Varint(field << 3 | 5) + LittleEndian(value);
}

std::string WithChecksum(const std::string& bytes) {
  const auto crc = static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
  return bytes + LittleEndian<uint32_t>(std::rotr(crc, 15) + 0xa282ead8U);
}

std::string Record(absl::Time time, int64_t step, const std::string& what) {
  const std::string event =
      DoubleField(kWallTime, absl::ToDoubleSeconds(time - absl::UnixEpoch())) +
      IntegerField(kStep, step) + what;
  return WithChecksum(LittleEndian<uint64_t>(event.size())) + WithChecksum(event);
}

}  // namespace

std::string NewEventFileName(absl::Time now) {
  const int64_t micros = absl::ToUnixMicros(now);
  return absl::StrFormat("%s%010d.%06d%s", kFilePrefix, micros / 1'000'000, micros % 1'000'000,
                         kFileSuffix);
}

bool IsOwnEventFile(std::string_view name) {
  return name.starts_with(kFilePrefix) && name.ends_with(kFileSuffix);
}

std::string OpeningEvents(absl::Time time) {
  return Record(time, 0, BytesField(kFileVersion, "brain.Event:2")) +
         Record(time, 0, BytesField(kSessionLog, IntegerField(kStatus, kSessionStart)));
}

std::string ScalarsEvent(absl::Time time, int64_t step,
                         std::span<const std::pair<std::string_view, double>> scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    summary += BytesField(
        kValue, BytesField(kTag, tag) + FloatField(kSimpleValue, static_cast<float>(value)));
  }
  return Record(time, step, BytesField(kSummary, summary));
}

}  // namespace weft::trainer
