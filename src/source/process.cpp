#include "source/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <boost/core/noncopyable.hpp>
#include <cerrno>
#include <csignal>

#include "base/error.hpp"
#include "base/interrupts.hpp"
#include "source/descriptor.hpp"

#ifndef __GLIBC__
extern char** environ;
#endif

namespace ckpt_doctor {
namespace {

std::vector<char*> pointers_to(Strings& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// A program that is killed if it is not waited for.
class ChildProcess : boost::noncopyable {
 public:
  explicit ChildProcess(Strings words) : words_(std::move(words)) { posix_spawn_file_actions_init(&actions_); }
  ~ChildProcess() {
    posix_spawn_file_actions_destroy(&actions_);
    if (id_ == 0) return;
    ::kill(id_, SIGKILL);
    while (::waitpid(id_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }

  void redirect(int stream, const std::string& path) {
    const int flags = stream == STDIN_FILENO ? O_RDONLY : O_WRONLY | O_CREAT | O_TRUNC;
    posix_spawn_file_actions_addopen(&actions_, stream, path.c_str(), flags, 0600);
  }
  void redirect(int stream, const Descriptor& end) {
    posix_spawn_file_actions_adddup2(&actions_, end.number(), stream);
  }

  void start(char* const* variables) {
    pid_t id = 0;
    const int error = ::posix_spawnp(&id, words_[0].c_str(), &actions_, nullptr, pointers_to(words_).data(), variables);
    if (error != 0) fail("cannot run {}: {}", words_[0], system_message(error));
    id_ = id;
  }

  Ending wait() {
    int status = 0;
    const pid_t id = std::exchange(id_, 0);
    while (::waitpid(id, &status, 0) < 0) {
      if (errno != EINTR) fail("cannot wait for {}: {}", words_[0], system_message(errno));
    }
    return WIFEXITED(status) ? Ending{WEXITSTATUS(status), 0} : Ending{0, WTERMSIG(status)};
  }

 private:
  Strings words_;
  posix_spawn_file_actions_t actions_{};
  pid_t id_ = 0;
};

struct Pipe {
  Pipe() {
    std::array<int, 2> ends{};
    if (::pipe(ends.data()) != 0) fail("cannot make a pipe: {}", system_message(errno));
    for (const int end : ends) ::fcntl(end, F_SETFD, FD_CLOEXEC);
    reading = Descriptor(ends[0]);
    writing = Descriptor(ends[1]);
  }

  Descriptor reading;
  Descriptor writing;
};

Strings variables_with(const std::map<std::string, std::string>& changes) {
  Strings variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!changes.contains(std::string(split(*entry, '=')[0]))) variables.emplace_back(*entry);
  }
  for (const auto& [name, value] : changes) variables.push_back(fmt::format("{}={}", name, value));
  return variables;
}

}  // namespace

int run_program(const Strings& words, const Redirections& files) {
  ChildProcess child(words);
  child.redirect(STDIN_FILENO, files.input);
  child.redirect(STDOUT_FILENO, files.output);
  child.redirect(STDERR_FILENO, files.errors);
  child.start(environ);
  const Ending ending = child.wait();
  return ending.signal == 0 ? ending.status : 128 + ending.signal;
}

Ending supervise_program(const Strings& words, const Supervision& supervision) {
  const Pipe input;
  Pipe output;
  ChildProcess child(words);
  child.redirect(STDIN_FILENO, input.reading);
  child.redirect(STDOUT_FILENO, output.writing);
  child.redirect(STDERR_FILENO, supervision.errors);
  Strings variables = variables_with(supervision.variables);
  child.start(pointers_to(variables).data());
  output.writing = Descriptor();

  std::string buffer(std::size_t{1} << 16U, '\0');
  for (ssize_t count = -1; count != 0;) {
    stop_if_interrupted();
    // Another thread may take the signal, so this one looks for it ten times a second.
    pollfd wanted{output.reading.number(), POLLIN, 0};
    const int ready = ::poll(&wanted, 1, 100);
    if (ready == 0) continue;
    count = ready < 0 ? -1 : ::read(wanted.fd, buffer.data(), buffer.size());
    if (count < 0 && errno != EINTR) fail("cannot read from {}: {}", words[0], system_message(errno));
    if (count > 0) supervision.on_output({buffer.data(), static_cast<std::size_t>(count)});
  }
  const Ending ending = child.wait();
  stop_if_interrupted();
  return ending;
}

}  // namespace ckpt_doctor
