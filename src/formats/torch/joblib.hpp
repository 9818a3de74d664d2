#pragma once

#include <string_view>

#include "base/cursor.hpp"
#include "formats/torch/pickle_value.hpp"

// joblib writes a pickle, and within it the content of each NumPy array, after the object that describes the array.
namespace ckpt_doctor::joblib {

inline constexpr std::string_view array_class = "joblib.numpy_pickle.NumpyArrayWrapper";

// Whether the content is a pickle of its own, and not plain bytes.
bool holds_objects(pickle::Value array);

// Moves the cursor past those bytes. Throws FormatError.
void skip_content(pickle::Value array, Cursor& cursor);

}  // namespace ckpt_doctor::joblib
