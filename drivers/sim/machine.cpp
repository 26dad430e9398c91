#include "machine.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace sim {
namespace {

// hitrun writes the file, one "kind first second third text" record a line.
void read_record(Machine& machine, const char* line) {
  char kind[32], key[128];
  int index = 0, used = 0;
  if (std::sscanf(line, "%31s %d %127s %n", kind, &index, key, &used) != 3) return;
  std::string text = line + used;
  if (!text.empty() && text.back() == '\n') text.pop_back();
  const std::string record = kind, name = key;
  if (record == "machine") {
    if (name == "platform") machine.amd = text == "amd";
    if (name == "runtime") machine.runtime = std::atoi(text.c_str());
    if (name == "driver") machine.driver = std::atoi(text.c_str());
    if (name == "ignore_masks") machine.ignores_masks = true;
    if (name == "hang") (text == "always" ? machine.hangs : machine.hangs_when_masked) = true;
    return;
  }
  if (index >= static_cast<int>(machine.devices.size())) machine.devices.resize(index + 1);
  Device& device = machine.devices[index];
  int peer = 0, attribute = 0;
  if (record == "device") (name == "uuid" ? device.uuid : device.pci) = text;
  if (record == "fault" && name == "broken") device.broken = true;
  if (record == "fault" && name == "corrupting") device.corrupting = true;
  if (record == "fault" && name == "lost") device.lost = true;
  if (record == "attribute") device.attributes[std::atoi(key)] = std::atoll(text.c_str());
  if (record == "property") device.properties[name] = text;
  if (record == "link" && std::sscanf(key, "%d:%d", &peer, &attribute) == 2)
    device.links[{peer, attribute}] = std::atoi(text.c_str());
}

Machine* load() {
  const char* path = std::getenv("HITRUN_SIM_MACHINE");
  std::FILE* file = path ? std::fopen(path, "re") : nullptr;
  if (!file) {
    std::fputs("hitrun's simulator: HITRUN_SIM_MACHINE names no readable file\n", stderr);
    std::abort();
  }
  Machine* machine = new Machine;
  machine->path = path;
  for (char line[1024]; std::fgets(line, sizeof line, file);) read_record(*machine, line);
  std::fclose(file);
  machine->visible = apply_masks(*machine);
  const bool masked = machine->visible.physical.size() != machine->listed().size();
  while (machine->hangs || (machine->hangs_when_masked && masked)) pause();
  return machine;
}

}  // namespace

long long Device::number(const std::string& property) const {
  const auto found = properties.find(property);
  return found == properties.end() ? 0 : std::atoll(found->second.c_str());
}

std::vector<int> Machine::listed() const {
  std::vector<int> physical;
  for (size_t index = 0; index < devices.size(); ++index)
    if (!devices[index].lost) physical.push_back(index);
  return physical;
}

Error Machine::refuses(int ordinal) const {
  if (visible.error) return visible.error;
  return ordinal < 0 || ordinal >= static_cast<int>(visible.physical.size()) ? kInvalidDevice : kSuccess;
}

const Machine& machine() {
  // Never freed: programs call the runtime from their own destructors.
  static const Machine* loaded = load();
  return *loaded;
}

}  // namespace sim
