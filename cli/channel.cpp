#include "cli/channel.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>

namespace convjit::cli {
namespace {

// Both ends are the same program, so the bytes of a struct will do.
struct Header {
  Message::Kind kind = Message::Kind::Crashed;
  int64_t number = 0;
  TrialFigures figures;
  size_t tiling_bytes = 0;
  size_t note_bytes = 0;
};

// A write of at most PIPE_BUF bytes arrives whole, even if a crash report overtakes it.
constexpr size_t kMaxText = PIPE_BUF - sizeof(Header);

// A signal handler has no other way to learn these.
int crash_descriptor = -1;
struct sigaction earlier_actions[NSIG];

void on_crash(int signal) {
  const Header header{.number = thread_number()};
  [[maybe_unused]] const ssize_t written = ::write(crash_descriptor, &header, sizeof header);
  ::sigaction(signal, &earlier_actions[signal], nullptr);
  ::raise(signal);
}

bool read_exactly(int descriptor, void* data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = ::read(descriptor, static_cast<char*>(data) + done, bytes - done);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    done += std::max<ssize_t>(count, 0);
  }
  return true;
}

}  // namespace

int64_t thread_number() { return ::syscall(SYS_gettid); }

void send(int descriptor, const Message& message) {
  const std::string tiling = message.trial.tiling.substr(0, kMaxText / 2);
  std::string note = message.trial.note;
  if (const size_t room = kMaxText - tiling.size(); note.size() > room) {
    note.replace(room / 2, note.size() - room + 5, " ... ");  // the end holds the reproducer
  }
  const Header header{message.kind, message.number, message.trial, tiling.size(), note.size()};
  const std::string bytes =
      std::string(reinterpret_cast<const char*>(&header), sizeof header) + tiling + note;
  while (::write(descriptor, bytes.data(), bytes.size()) < 0) {
    if (errno != EINTR) ::_exit(1);
  }
}

void report_crashes(int descriptor) {
  crash_descriptor = descriptor;
  struct sigaction action {};
  action.sa_handler = on_crash;
  for (int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP}) {
    ::sigaction(signal, &action, &earlier_actions[signal]);
  }
}

std::optional<Message> receive(int descriptor) {
  Header header;
  if (!read_exactly(descriptor, &header, sizeof header)) return std::nullopt;
  std::string text(header.tiling_bytes + header.note_bytes, '\0');
  if (!read_exactly(descriptor, text.data(), text.size())) return std::nullopt;
  return Message{header.kind,
                 header.number,
                 {header.figures, text.substr(0, header.tiling_bytes), text.substr(header.tiling_bytes)}};
}

}  // namespace convjit::cli
