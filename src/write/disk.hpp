#pragma once

#include <boost/core/noncopyable.hpp>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "ckpt_doctor/options.hpp"
#include "source/access.hpp"
#include "source/descriptor.hpp"

namespace ckpt_doctor {

// The file system has no way to give a file another name, as is usual for the mount of an object store.
class CannotMove : public Error {
 public:
  using Error::Error;
};

// A new file, which is written from its start to its end.
class OutputFile : boost::noncopyable {
 public:
  virtual ~OutputFile() = default;

  virtual void write(std::uint64_t offset, std::span<const char> bytes) = 0;

  // Has the kernel copy or share a range of another file. Returns how much it did; the caller writes the rest.
  virtual std::uint64_t copy(std::uint64_t offset, const File& source, std::uint64_t source_offset,
                             std::uint64_t size) = 0;

  // A hint that a range is complete, so the disk can work while the rest is written and verified.
  virtual void start_flush(std::uint64_t offset, std::uint64_t size) = 0;

  virtual void sync_and_close() = 0;
};

// Every change that the tool makes to a disk goes through here, so that tests can fail, kill or drop any of them.
// Failures throw Error.
class Disk : boost::noncopyable {
 public:
  virtual ~Disk() = default;

  // Never opens a file that exists. It gets the access as far as this user may give it.
  virtual std::unique_ptr<OutputFile> create(const std::string& path, const std::optional<Access>& access);

  virtual bool make_folder(const std::string& path);                  // false if it existed
  virtual void move(const std::string& from, const std::string& to);  // never replaces a file
  virtual void remove(const std::string& path);                       // a file, a link or an empty folder
  virtual void sync_folder(const std::string& path);
  virtual void set_modified(const std::string& path, std::int64_t modified_ns);  // as far as permitted
  virtual std::optional<std::uint64_t> free_space(const std::string& path);

  enum class Locking { held, busy, unsupported };

  // Locks a folder against other processes until `holder` is closed.
  virtual Locking lock(const std::string& folder, Descriptor& holder);

  bool make_folder_with(const std::string& path, std::optional<Access> access);
  // What these two make belongs to those who own the folder above, whoever runs the repair.
  bool make_subfolder(const std::string& path);
  void write_small_file(const std::string& path, std::string_view bytes);  // and sync it

  void remove_tree(const std::string& path);  // without following links

 protected:
  // Each is false where the file system lacks the call.
  virtual bool rename_without_replacing(const std::string& from, const std::string& to);
  virtual bool hard_link(const std::string& from, const std::string& to);
};

// The runtime's disk, or else the real one.
Disk& disk_of(const Runtime& runtime);

// Runs a step whose failure is not the one to report, such as cleaning up after another.
template <typename Step>
void try_to(Step step) {
  try {
    step();
  } catch (const Error&) {
    return;
  }
}

}  // namespace ckpt_doctor
