// The `convjit` program.
#include <cstdio>
#include <new>

#include "cli/commands.h"
#include "cli/outputs.h"

namespace convjit::cli {
namespace {

ExitCode dispatch(const Settings& settings) {
  const Outputs distinct(settings);
  switch (settings.command) {
    case Command::Devices: return list_devices();
    case Command::Run: return convolve_files(settings);
    case Command::Check:
    case Command::Bench: return check_or_bench(settings);
    case Command::Explain: return explain_problems(settings);
    case Command::Emit: return emit_problems(settings);
    case Command::Tune: return tune_problems(settings);
    case Command::Export: return export_problems(settings);
  }
  fail_internal("a command has no code");
}

ExitCode complain(const char* message, ExitCode code) {
  std::fprintf(stderr, "convjit: %s\n", message);
  return code;
}

}  // namespace
}  // namespace convjit::cli

int main(int count, char** words) {
  using namespace convjit::cli;
  try {
    const std::optional<Settings> settings = parse_settings(count, words);
    return settings ? dispatch(*settings) : kFine;
  } catch (const convjit::Error& error) {
    return complain(error.what(), error.kind() == convjit::Error::Kind::Input ? kBadInput : kDeviceFailed);
  } catch (const std::bad_alloc&) {
    return complain("the host is out of memory", kDeviceFailed);
  } catch (const std::exception& error) {
    return complain(error.what(), kDeviceFailed);
  }
}
