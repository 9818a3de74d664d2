#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <iostream>

#include "ckpt_doctor/cli/run.hpp"
#include "ckpt_doctor/io/signals.hpp"

int main(int argc, char** argv) {
  ckpt_doctor::install_signal_handlers();
  ckpt_doctor::Disk disk;
  ckpt_doctor::Surroundings surroundings{
      std::cin, std::cout, std::cerr, disk, ::isatty(STDIN_FILENO) != 0, ::isatty(STDOUT_FILENO) != 0};
  surroundings.variable = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string(value != nullptr ? value : "");
  };
  surroundings.now_ns = [] {
    return std::chrono::duration_cast<std::chrono::nanoseconds>(std::chrono::system_clock::now().time_since_epoch())
        .count();
  };
  try {
    return ckpt_doctor::run({argv + 1, argv + argc}, surroundings);
  } catch (const std::exception& error) {
    std::cerr << "ckpt-doctor: internal error; please report it: " << error.what() << "\n";
    return ckpt_doctor::could_not_work;
  }
}
