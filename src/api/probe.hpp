#pragma once

#include "ckpt_doctor/error.hpp"
#include "model/json_file.hpp"
#include "model/trial.hpp"

// Starts the probe of src/probe in the user's Python.
namespace ckpt_doctor {

// The probe gave no result. The message is a clause.
class ProbeStopped : public Error {
 public:
  using Error::Error;
};

// Throws Error unless the program is a Python with torch and transformers. It imports neither, and so takes little
// time. Nothing is imported from the working directory, or from `untrusted` folders and those below them.
void require_libraries(const std::string& python, const Strings& untrusted);

// Throws ProbeStopped, or Interrupted after Ctrl-C.
Trial run_probe(const std::string& python, const Json& request, const Strings& untrusted);

}  // namespace ckpt_doctor
