#include <set>

#include "base/executor.hpp"
#include "base/limits.hpp"
#include "base/wording.hpp"
#include "formats/torch/torch_tensor.hpp"
#include "model/names.hpp"
#include "model/views.hpp"
#include "ranks/dcp/chunks.hpp"
#include "ranks/layouts.hpp"
#include "ranks/verl/adapter.hpp"
#include "ranks/verl/shares.hpp"

namespace ckpt_doctor {
namespace {

constexpr std::string_view verl_model_glob = "model_world_size_#_rank_#.pt";

class VerlAssembler {
 public:
  explicit VerlAssembler(FolderReader& reader) : reader_(reader) {
    assembly_.distribution.kind = "verl FSDP";
    assembly_.distribution.is_verls = true;
  }

  Assembly assemble() {
    find_ranks();
    if (!assembly_.has_failed()) read_ranks();
    assembly_.attempt([&] {
      require_one_step(read_steps());
      join();
    });
    if (!assembly_.has_failed()) verl::describe_adapter(reader_, assembly_);
    return std::move(assembly_);
  }

 private:
  // A run has hundreds of ranks, so each keeps only its pieces, in the order of their tensors.
  struct Rank {
    WeightFile file;
    std::vector<Piece> pieces;
    std::vector<std::uint32_t> ends;  // of each tensor's
  };

  struct ExtraState {
    WeightFile file;
    std::optional<std::int64_t> step;
  };

  [[nodiscard]] std::string name_of(std::string_view kind, std::uint64_t rank) const {
    return fmt::format("{}_world_size_{}_rank_{}.pt", kind, assembly_.distribution.rank_count, rank);
  }

  void find_ranks() {
    std::set<std::uint64_t> sizes;
    const bool has_model_files = any_matches(reader_.folder().entries, verl_model_glob);
    for (const std::string& name : reader_.folder().entries) {
      if (!matches_glob("*_world_size_#_rank_#.pt", name)) continue;
      present_.insert(name);
      if (matches_glob(verl_model_glob, name) || !has_model_files)
        sizes.insert(number_after(name, "world_size_").value_or(0));
    }
    if (sizes.size() > 1)
      return assembly_.refuse(fmt::format("it has files of both {} and {} ranks", *sizes.begin(), *sizes.rbegin()),
                              "move the files of the other save away");
    const std::uint64_t count = *sizes.begin();
    if (count == 0 || count > limits::rank_count.most)
      return assembly_.refuse("its names give no possible number of ranks", "copy its files again");
    assembly_.distribution.rank_count = count;
    for (std::uint64_t rank = 0; rank < count; ++rank) {
      if (!present_.contains(name_of("model", rank)))
        assembly_.distribution.missing_files.push_back(name_of("model", rank));
    }
  }

  void read_ranks() {
    ranks_.resize(assembly_.distribution.rank_count);
    const auto read = [&](std::size_t rank) {
      const ParsingPermit permit;
      ranks_[rank].file =
          read_rank_file(reader_, name_of("model", rank), [&](TorchFile& torch) { read_shares(torch, rank); });
    };
    read(0);
    if (ranks_[0].file.defects.empty())
      parallel_for(Work::waiting, ranks_.size() - 1, [&](std::size_t i) { read(i + 1); });
    for (Rank& rank : ranks_) {
      if (!rank.file.name.empty()) assembly_.require_intact(assembly_.pickles.emplace_back(std::move(rank.file)));
    }
  }

  // The first rank lists the tensors, and the others must agree with it.
  void read_shares(TorchFile& torch, std::uint64_t rank) {
    std::vector<Tensor>& tensors = assembly_.tensors;
    auto entries = torch.root().pairs();
    std::erase_if(entries, [](const auto& entry) { return !is_pickled_tensor(entry.second); });
    if (entries.empty()) malformed("holds no tensors");
    limits::tensor_pieces.enforce(entries.size() * ranks_.size());
    if (rank > 0 && entries.size() != tensors.size())
      malformed("holds {}, and rank 0 holds {}", count_of(entries.size(), "tensor"), tensors.size());
    Rank& own = ranks_[rank];
    own.pieces.reserve(entries.size());
    std::uint64_t name_bytes = 0;
    for (const auto& [key, value] : entries) {
      limits::pickle_size.enforce(name_bytes += key.raw_text().size());
      const std::size_t place = own.ends.size();
      const Name name = rank == 0 ? Name(tensor_name_of(key)) : tensors[place].name;
      const Tensor share = verl::share_of(torch, value, name, {rank, ranks_.size()});
      if (rank == 0) tensors.push_back(make_tensor(name, share.dtype, share.shape()));
      if (key.string() != std::string_view(name) || share.dtype != tensors[place].dtype ||
          share.shape() != tensors[place].shape())
        malformed("disagrees with rank 0 about {}", name);
      own.pieces.insert(own.pieces.end(), share.pieces().begin(), share.pieces().end());
      limits::tensor_pieces.enforce(own.pieces.size() * ranks_.size());
      own.ends.push_back(static_cast<std::uint32_t>(own.pieces.size()));
    }
  }

  // The files of the weights record no step, but each rank saves its scheduler beside them.
  std::map<std::uint64_t, ExtraState> read_steps() {
    std::map<std::uint64_t, ExtraState> states;
    std::vector<std::uint64_t> found;
    for (std::uint64_t rank = 0; rank < ranks_.size(); ++rank) {
      if (present_.contains(name_of("extra_state", rank))) states[found.emplace_back(rank)] = {};
    }
    parallel_for(Work::waiting, found.size(), [&](std::size_t i) {
      ExtraState& state = states.at(found[i]);
      state.file = read_rank_file(reader_, name_of("extra_state", found[i]), [&](TorchFile& torch) {
        state.step = torch.root()["lr_scheduler"]["last_epoch"].integer();
      });
    });
    for (const auto& [rank, state] : states) assembly_.pickles.push_back(state.file);
    return states;
  }

  void join() {
    if (const auto name = first_repeated(
            transformed(assembly_.tensors, [](const Tensor& one) { return std::string_view(one.name); })))
      malformed("it lists {} twice", *name);
    for (std::size_t place = 0; place < assembly_.tensors.size(); ++place) {
      Tensor& tensor = assembly_.tensors[place];
      std::vector<Chunk> chunks;
      for (Rank& rank : ranks_) {
        for (std::size_t i = place == 0 ? 0 : rank.ends[place - 1]; i < rank.ends[place]; ++i)
          chunks.push_back(chunk_of(tensor, std::move(rank.pieces[i])));
      }
      tensor = join_chunks(tensor.name.str(), tensor.shape(), tensor.dtype, std::move(chunks),
                           assembly_.distribution.replicas);
    }
  }

  static Chunk chunk_of(const Tensor& whole, Piece piece) {
    const Box box = box_of(piece, whole.shape());
    Chunk chunk{box.origin, make_tensor(whole.name, whole.dtype, box.extent)};
    chunk.values.form.edit().pieces.push_back(make_piece(
        std::move(piece.storage), piece.start, {Shape(box.extent.size()), box.extent, box.strides}, box.extent));
    return chunk;
  }

  FolderReader& reader_;
  Assembly assembly_;
  std::set<std::string> present_;
  std::vector<Rank> ranks_;
};

}  // namespace

bool holds_verl_files(const Strings& names) {
  return any_matches(names, verl_model_glob) || any_matches(names, "optim_world_size_#_rank_#.pt");
}

Assembly assemble_verl(FolderReader& reader) { return VerlAssembler(reader).assemble(); }

}  // namespace ckpt_doctor
