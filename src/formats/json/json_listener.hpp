#pragma once

#include <boost/core/noncopyable.hpp>
#include <cstdint>
#include <string_view>

namespace ckpt_doctor::json {

// Receives a document piece by piece. `depth` counts the containers around the piece.
class Listener : boost::noncopyable {
 public:
  virtual ~Listener() = default;

  enum class Other { null, no, yes, number };  // `number` is negative or has a fraction or exponent

  virtual void on_key(std::size_t /*depth*/, std::string_view /*key*/) {}
  virtual void on_string(std::size_t /*depth*/, std::string_view /*text*/) {}
  virtual void on_unsigned(std::size_t /*depth*/, std::uint64_t /*number*/) {}
  virtual void on_other(std::size_t /*depth*/, Other /*what*/) {}
  virtual void on_open(std::size_t /*depth*/, bool /*is_object*/) {}
  virtual void on_close(std::size_t /*depth*/) {}
};

}  // namespace ckpt_doctor::json
