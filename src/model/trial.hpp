#pragma once

#include <cstdint>
#include <optional>

#include "base/text.hpp"

namespace ckpt_doctor {

// Mean losses, in nats for each token.
struct Losses {
  double prose = 0;                // of a passage
  std::optional<double> unseen;    // of the part that is copied, where the model has not seen it yet
  std::optional<double> copy;      // of that part, where it has just seen it
  std::optional<double> far_copy;  // and where it saw it many positions before
  std::optional<double> entropy;   // of its predictions for the passage
  // The share of the passage's other tokens that a place favours over the right one. Noise gives a half.
  std::optional<double> misranked;
};

// The losses with one setting changed.
struct Alternative {
  std::string key;  // of config.json, or "rows" for the order of the queries and keys
  std::string value;
  Losses losses;
};

struct LoadFailure {
  enum class Part { config, tokenizer, processor, chat_template, model, adapter, forward };
  Part part = Part::model;
  std::string words;         // the library's
  bool is_certain = false;   // other input would not help, as after a syntax error
  std::string cause{};       // what `explain` makes of them, as a sentence
  bool is_reported = false;  // by a rule that does not run the model
};

struct LayerWeights {
  std::string name;
  // How much the sizes of rows or columns vary in its most uneven matrix. Independent draws give 1.
  double unevenness = 0;
};

// A token with its best probability at the end of an answer.
struct Chance {
  std::uint64_t id = 0;
  std::string text;
  double chance = 0;
};

struct Stopping {
  std::vector<Chance> stops;        // those of `generate`
  std::optional<Chance> turn_end;   // the marker that the template prints there
  std::optional<Chance> favourite;  // of the other added tokens
};

// What the probe measured of one model in one Python.
struct Trial {
  enum class Kind { other, causal, masked, encoder_decoder };

  Strings lacks;        // libraries that the Python does not have
  std::string library;  // "transformers 5.27.1"
  int major = 0;        // of transformers
  std::vector<LoadFailure> failures;
  Strings obstacles;  // clauses on why it was not run, or not all of it
  bool is_out_of_memory = false;

  Kind kind = Kind::other;
  std::string class_name;
  bool has_own_code = false;  // and was loaded without it
  bool is_quantized = false;
  bool has_attention = false;
  bool has_initial_norms = false;  // each norm and bias of its layers holds one value throughout
  bool translates = false;
  Strings missing;
  Strings unexpected;
  std::uint64_t parameters = 0;  // in the layers that ran
  std::vector<LayerWeights> layers;

  std::vector<std::uint64_t> test_ids;  // of the text by which llama.cpp tells pre-tokenizers apart
  bool has_users_text = false;
  double letters_per_token = 0;
  std::uint64_t vocabulary = 0;
  std::uint64_t distance = 0;  // of the far copy
  std::string not_finite;      // the first module with such an output
  std::optional<Losses> losses;
  std::vector<Alternative> alternatives;
  std::optional<Stopping> stopping;
};

}  // namespace ckpt_doctor
