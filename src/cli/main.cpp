#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <iostream>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "cli/progress_line.hpp"
#include "cli/run.hpp"

namespace {

// These hold for the whole process, so the library leaves them alone.
void tune_process() {
  // A repair of a thousand ranks reads from all their files at once.
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
#ifdef __GLIBC__
  // Otherwise each thread grows a heap of its own, with a system call for each page.
  ::mallopt(M_TOP_PAD, 16 << 20);
  ::mallopt(M_ARENA_MAX, 4);
#endif
}

}  // namespace

int main(int argc, char** argv) {
  tune_process();
  ckpt_doctor::Environment environment{
      std::cin, std::cout, std::cerr, {}, ::isatty(STDIN_FILENO) != 0, ::isatty(STDOUT_FILENO) != 0};
  if (winsize window{}; ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0) environment.width = window.ws_col;
  if (::isatty(STDERR_FILENO) != 0) environment.runtime.on_progress = ckpt_doctor::progress_line(std::cerr);
  try {
    return ckpt_doctor::run({argv + 1, argv + argc}, environment);
  } catch (const std::exception& error) {
    std::cerr << "ckpt-doctor: internal error; please report it: " << error.what() << "\n";
    return ckpt_doctor::could_not_work;
  }
}
