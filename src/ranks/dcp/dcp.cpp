#include <set>

#include "base/executor.hpp"
#include "base/limits.hpp"
#include "formats/identify.hpp"
#include "formats/torch/torch_tensor.hpp"
#include "model/views.hpp"
#include "ranks/dcp/chunks.hpp"
#include "ranks/dcp/metadata.hpp"
#include "ranks/dcp/rank_safetensors.hpp"
#include "ranks/layouts.hpp"

namespace ckpt_doctor {
namespace {

// One .distcp file: a series of torch.save archives, or with torch's safetensors option a single safetensors file.
struct RankData {
  WeightFile file;
  std::optional<std::map<std::string, Chunk>> safetensors_chunks;
  std::shared_ptr<zip::ReadAhead> ahead = std::make_shared<zip::ReadAhead>();
};

class DcpAssembler {
 public:
  DcpAssembler(FolderReader& reader, std::string subfolder) : reader_(reader), subfolder_(std::move(subfolder)) {
    assembly_.distribution.kind = "PyTorch distributed";
    assembly_.distribution.folder = subfolder_;
  }

  Assembly assemble(StoredObjects& objects) {
    Distribution& distribution = assembly_.distribution;
    const auto defect = defect_while([&] {
      read_manifest();
      open_rank_files();
      if (distribution.missing_files.empty() && distribution.refusal.empty()) join();
    });
    if (defect) {
      distribution.refusal = defect->message;
      distribution.advice =
          "check that all its files are whole and from one save; torch.distributed.checkpoint.format_utils can read "
          "what ckpt-doctor cannot";
    }
    for (RankData& rank : ranks_) {
      if (rank.file.pickle) assembly_.pickles.push_back(std::move(rank.file));
    }
    objects = std::move(manifest_.objects);
    for (auto& [key, object] : objects) object.file = join_path(subfolder_, object.file);
    return std::move(assembly_);
  }

 private:
  [[noreturn]] void blame(const std::string& file, const Defect& defect) {
    assembly_.distribution.broken_file = file;
    malformed("{} {}", file, defect.message);
  }

  void read_manifest() {
    WeightFile& file = assembly_.pickles.emplace_back(reader_.open(join_path(subfolder_, ".metadata")));
    if (file.defect(Defect::Kind::absent) != nullptr) {
      const std::string name = file.name;
      assembly_.pickles.clear();
      if (contains(reader_.list(subfolder_), "__0.metadata"))
        malformed("it was saved without collectives, with one metadata file for each rank");
      return assembly_.distribution.missing_files.push_back(name);
    }
    if (!file.file) blame(file.name, file.defects[0]);
    if (const auto defect = defect_while([&] { manifest_ = dcp::read_manifest(file); })) blame(file.name, *defect);
    assembly_.distribution.left_behind = manifest_.other_keys;
    if (!manifest_.rival_dictionaries.empty()) {
      assembly_.distribution.guesses.push_back(fmt::format("the weights wanted are those under `{}`, not under `{}`",
                                                           manifest_.dictionary,
                                                           ckpt_doctor::join(manifest_.rival_dictionaries, "` or `")));
    }
    for (const dcp::StoredTensor& tensor : manifest_.tensors) {
      if (has(tensor.name, "_flat_param")) refuse_flat_parameters(assembly_.distribution);
    }
  }

  void open_rank_files() {
    std::set<std::string_view> ranks;
    for (const std::string& name : manifest_.files) {
      ranks.insert(std::string_view(name).substr(0, name.rfind('_')));
      if (!stays_inside(name)) malformed(".metadata names {}, which lies outside the folder", name);
    }
    ranks_.resize(manifest_.files.size());
    parallel_for(Work::waiting, ranks_.size(),
                 [&](std::size_t i) { ranks_[i].file = reader_.open(join_path(subfolder_, manifest_.files[i])); });
    for (const RankData& rank : ranks_) {
      if (rank.file.defect(Defect::Kind::absent) != nullptr)
        assembly_.distribution.missing_files.push_back(rank.file.name);
    }
    assembly_.distribution.rank_count = ranks.size();
    std::sort(assembly_.distribution.missing_files.begin(), assembly_.distribution.missing_files.end(), natural_less);
  }

  void join() {
    // File by file, so that each is opened once however many there are.
    std::vector<std::vector<std::pair<std::uint32_t, std::uint32_t>>> by_file(ranks_.size());
    std::vector<std::vector<Piece>> pieces(manifest_.tensors.size());
    for (std::uint32_t tensor = 0; tensor < pieces.size(); ++tensor) {
      pieces[tensor].resize(manifest_.tensors[tensor].chunks.size());
      for (std::uint32_t i = 0; i < pieces[tensor].size(); ++i)
        by_file[manifest_.tensors[tensor].chunks[i].file].emplace_back(tensor, i);
    }
    std::vector<std::optional<Defect>> defects(ranks_.size());
    parallel_for(Work::waiting, ranks_.size(), [&](std::size_t file) {
      defects[file] = defect_while([&] {
        prepare(ranks_[file]);
        std::ranges::stable_sort(by_file[file], {}, [&](const auto& place) {
          return manifest_.tensors[place.first].chunks[place.second].offset;
        });
        for (const auto& [tensor, i] : by_file[file])
          pieces[tensor][i] = read_chunk(ranks_[file], manifest_.tensors[tensor], manifest_.tensors[tensor].chunks[i]);
      });
      ranks_[file].safetensors_chunks.reset();
      ranks_[file].ahead.reset();
    });
    for (std::size_t file = 0; file < ranks_.size(); ++file) {
      if (const auto& defect = defects[file]) blame(ranks_[file].file.name, *defect);
    }
    for (std::size_t tensor = 0; tensor < pieces.size(); ++tensor)
      assembly_.tensors.push_back(join_pieces(std::move(manifest_.tensors[tensor]), std::move(pieces[tensor])));
  }

  Tensor join_pieces(dcp::StoredTensor stored, std::vector<Piece> pieces) {
    std::vector<Chunk> chunks(pieces.size());
    for (std::size_t i = 0; i < chunks.size(); ++i) {
      chunks[i].origin = *stored.chunks[i].origin;
      Tensor& values = chunks[i].values;
      values.dtype = values.stored_dtype = stored.dtype;
      values.form.edit().shape = *stored.chunks[i].extent;
      if (pieces[i].storage) values.form.edit().pieces.push_back(std::move(pieces[i]));
    }
    return join_chunks(stored.name, stored.shape, stored.dtype, std::move(chunks), assembly_.distribution.replicas);
  }

  void prepare(RankData& rank) {
    if (!rank.file.file) malformed("{}", rank.file.defects[0].message);
    if (identify(rank.ahead->peek(*rank.file.file, 0, identifying_size)) == Content::safetensors)
      rank.safetensors_chunks = chunks_of(reader_.read_weights(rank.file.name));
  }

  // Without a storage, if the chunk is no plain view of the tensor's dtype.
  static Piece read_chunk(RankData& rank, const dcp::StoredTensor& tensor, const dcp::StoredChunk& stored) {
    Tensor values;
    if (rank.safetensors_chunks) {
      const auto found = rank.safetensors_chunks->find(tensor.key);
      if (found == rank.safetensors_chunks->end() || found->second.origin != *stored.origin)
        malformed("lacks its chunk of {}", tensor.key);
      values = found->second.values;
    } else {
      if (checked_sum(stored.offset, stored.size) > rank.file.file->size())
        truncated("ends before its chunk of {}", tensor.key);
      TorchFile torch(zip::Range{rank.file.file, stored.offset, stored.size, rank.ahead});
      note_globals(torch, rank.file);
      if (const auto& defect = torch.defect()) malformed("{}, in its chunk of {}", defect->message, tensor.key);
      values = dense_tensor(torch, torch.root());
    }
    if (values.shape() != *stored.extent)
      malformed("holds a chunk of {} of another shape than .metadata says", tensor.key);
    return values.dtype == tensor.dtype && is_plain_view(values) && values.pieces().size() == 1
               ? values.detached_piece(0)
               : Piece();
  }

  static void note_globals(const TorchFile& torch, WeightFile& file) {
    std::vector<PickleUse>& known = (file.pickle ? *file.pickle : file.pickle.emplace()).globals;
    for (PickleUse& use : torch.facts().globals) {
      if (std::none_of(known.begin(), known.end(), [&](const PickleUse& old) { return old.name == use.name; }))
        known.push_back(std::move(use));
    }
    limits::pickle_globals.enforce(known.size());
  }

  FolderReader& reader_;
  std::string subfolder_;
  Assembly assembly_;
  dcp::Manifest manifest_;
  std::vector<RankData> ranks_;
};

}  // namespace

bool holds_dcp_files(const Strings& names) { return any_matches(names, "__#_#.distcp"); }

Assembly assemble_dcp(FolderReader& reader, const std::string& subfolder, StoredObjects& objects) {
  return DcpAssembler(reader, subfolder).assemble(objects);
}

void refuse_flat_parameters(Distribution& distribution) {
  distribution.refusal = "it holds FSDP1 flat parameters, which have lost the original names and shapes";
  distribution.advice =
      "load it into the same FSDP model on the same number of ranks, then save with StateDictType.FULL_STATE_DICT or "
      "SHARDED_STATE_DICT";
}

}  // namespace ckpt_doctor
