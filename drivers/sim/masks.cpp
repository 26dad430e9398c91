// Each vendor's reading of the visibility variables. docs/devices.md has the rules as a table.
#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "machine.h"

namespace sim {
namespace {

using Ordinals = std::vector<int>;
constexpr int kNone = -1;

std::vector<std::string> entries_of(const std::string& mask) {
  std::vector<std::string> entries;
  for (size_t start = 0; start < mask.size();) {
    const size_t comma = std::min(mask.find(',', start), mask.size());
    entries.push_back(mask.substr(start, comma - start));
    start = comma + 1;
  }
  return entries;
}

std::string trimmed(const std::string& text, const char* blanks = " \t") {
  const size_t first = text.find_first_not_of(blanks);
  return first == std::string::npos ? "" : text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::string lower(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

bool starts_with(const std::string& text, const std::string& start) { return text.rfind(start, 0) == 0; }

bool has(const Ordinals& list, int ordinal) { return std::count(list.begin(), list.end(), ordinal) > 0; }

int pick(const Ordinals& from, long ordinal) {
  return ordinal >= 0 && ordinal < static_cast<long>(from.size()) ? from[ordinal] : kNone;
}

int only_uuid_match(const Machine& machine, const std::string& prefix) {
  Ordinals found;
  for (const int index : machine.listed())
    if (starts_with(lower(machine.devices[index].uuid), lower(prefix))) found.push_back(index);
  return found.size() == 1 ? found[0] : kNone;
}

Ordinals rocr(const Machine& machine, const Ordinals& all, const std::string& mask) {
  Ordinals chosen;
  std::vector<std::string> entries = entries_of(mask);
  entries.resize(std::min(entries.size(), all.size()));
  for (const std::string& raw : entries) {
    const std::string entry = trimmed(raw, " \t\n\v\f\r");
    if (entry.empty()) return {};  // The real runtime fails to start.
    int device = kNone;
    if (starts_with(lower(entry), "gpu-")) {
      if (entry.size() >= 5 && entry.size() <= 20 && lower(entry) != "gpu-xx") device = only_uuid_match(machine, entry);
    } else {
      char* end = nullptr;
      const int ordinal = static_cast<int>(std::strtol(entry.c_str(), &end, 0));  // It keeps 32 bits.
      if (!*end) device = pick(all, ordinal);
    }
    if (device == kNone || has(chosen, device)) break;
    chosen.push_back(device);
  }
  return chosen;
}

// A variable as HIP keeps it, where the empty text means that it is not set.
std::string hip_setting(const Machine& machine, const char* name) {
  const char* value = std::getenv(name);
  if (!value) return "";
  if (!*value) return machine.hip_release() < 505 ? "" : " ";
  const std::string bare = trimmed(value, " ");
  const bool is_quoted = bare.size() >= 2 && bare.front() == '"' && bare.back() == '"';
  return is_quoted ? bare.substr(1, bare.size() - 2) : value;
}

Ordinals hip(const Machine& machine, const Ordinals& from, const std::string& mask) {
  Ordinals chosen;
  for (const std::string& entry : entries_of(mask)) {
    int device = kNone;
    if (starts_with(entry, "GPU-") && machine.hip_release() >= 602) {
      const auto first = std::find_if(from.begin(), from.end(),
                                      [&](int index) { return starts_with(machine.devices[index].uuid, entry); });
      if (first != from.end()) device = *first;
    } else if (std::to_string(std::atoi(entry.c_str())) == entry) {
      device = pick(from, std::atoi(entry.c_str()));
    }
    if (device == kNone) break;
    if (!has(chosen, device)) chosen.push_back(device);
  }
  return chosen;
}

Visible cuda(const Machine& machine, const Ordinals& all, const std::string& mask) {
  Visible visible;
  bool by_uuid = false;
  for (const std::string& raw : entries_of(mask)) {
    const std::string entry = trimmed(raw);
    const bool is_uuid = starts_with(entry, "GPU-") || starts_with(entry, "MIG-");
    if (visible.physical.empty()) by_uuid = is_uuid;
    if (is_uuid != by_uuid) break;  // The first entry decides how the list is read.
    int device = kNone;
    if (is_uuid) {
      if (entry.size() > 4) device = only_uuid_match(machine, entry);
    } else {
      char* end = nullptr;
      const long ordinal = std::strtol(entry.c_str(), &end, 10);
      if (end != entry.c_str()) device = pick(all, ordinal);
    }
    if (device == kNone) break;
    if (has(visible.physical, device)) {
      visible.physical.clear();
      visible.error = kInvalidDevice;
      break;
    }
    visible.physical.push_back(device);
  }
  return visible;
}

}  // namespace

Visible apply_masks(const Machine& machine) {
  Visible visible;
  Ordinals& seen = visible.physical;
  seen = machine.listed();
  const char* cuda_mask = std::getenv("CUDA_VISIBLE_DEVICES");
  if (!machine.ignores_masks && machine.amd) {
    if (const char* mask = std::getenv("ROCR_VISIBLE_DEVICES")) seen = rocr(machine, seen, mask);
    std::string mask = hip_setting(machine, "HIP_VISIBLE_DEVICES");
    if (mask.empty()) mask = hip_setting(machine, "CUDA_VISIBLE_DEVICES");
    if (!mask.empty()) seen = hip(machine, seen, mask);
  } else if (!machine.ignores_masks && cuda_mask) {
    visible = cuda(machine, seen, cuda_mask);
  }
  if (seen.empty() && !visible.error) visible.error = kNoDevice;
  return visible;
}

}  // namespace sim
