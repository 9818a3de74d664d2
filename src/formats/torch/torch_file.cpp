#include "formats/torch/torch_file.hpp"

#include "base/limits.hpp"
#include "base/wording.hpp"
#include "formats/torch/joblib.hpp"
#include "model/names.hpp"

namespace ckpt_doctor {
namespace {

bool is_legacy_magic(pickle::Value value) {
  return value.kind() == pickle::Value::Kind::big_integer &&
         is_one_of(value.raw_text(), {"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19", "119547037146038801333356L"});
}

// A file of joblib's is run both ways, since each of the two readers acts on the globals that it meets.
pickle::Value run_first_pickle(pickle::Machine& machine, Cursor& cursor, bool sees_whole_file,
                               const pickle::FoldRecord& fold_record) {
  const Cursor start = cursor;
  const auto is_of_joblib = [&] {
    return std::ranges::any_of(machine.globals(), [](const PickleUse& use) { return use.name == joblib::array_class; });
  };
  try {
    const pickle::Value root = machine.run(cursor, pickle::Dialect::python, fold_record);
    if (!is_of_joblib() || is_legacy_magic(root)) return root;
    while (cursor.remaining() > 0) machine.run(cursor);
  } catch (const FormatError& error) {
    if (!is_of_joblib() || (error.kind() == FormatError::Kind::truncated && !sees_whole_file)) throw;
  }
  cursor = start;
  return machine.run(cursor, pickle::Dialect::joblib);
}

std::uint64_t element_size_of_storage(std::string_view class_name) {
  if (const auto dtype = dtype_of_storage_name(class_name)) return unit_size(*dtype);
  if (class_name == "ComplexDouble") return 16;
  return class_name == "QInt32" ? 4 : 1;
}

}  // namespace

StorageId StorageId::parse(pickle::Value id) {
  std::string_view class_name = last_segment(id.item(1).global_name());
  const auto key = id.item(2).string();
  const std::int64_t count = id.item(4).integer().value_or(-1);
  if (id.item(0).string() != "storage" || !class_name.ends_with("Storage") || !key || count < 0) {
    malformed("has a pickle that refers to something other than a storage");
  }
  // torch before 0.4 saved views of a storage, as (key, first element, count).
  const std::int64_t view_first = id.item(5).is_none() ? 0 : id.item(5).item(1).integer().value_or(-1);
  if (view_first < 0 || view_first > count) malformed("holds a view that lies outside its storage");
  limits::name_size.enforce(key->size());
  class_name.remove_suffix(std::string_view("Storage").size());
  return {*key, class_name, checked_product(static_cast<std::uint64_t>(count), element_size_of_storage(class_name)),
          static_cast<std::uint64_t>(view_first)};
}

TorchFile::TorchFile(zip::Range range, const pickle::FoldRecord& fold_record) : range_(std::move(range)) {
  try {
    if (range_.peek(0, 4) == zip::entry_signature) {
      read_zip();
    } else {
      read_pickle_stream(fold_record);
    }
  } catch (const FormatError& error) {
    defect_ = defect_of(error);
  } catch (const DataFault& fault) {
    defect_ = Defect{Defect::Kind::malformed, fault.what()};
  }
}

PickleFacts TorchFile::facts() const {
  PickleFacts facts;
  facts.opcodes = machine_->opcodes();
  facts.globals = machine_->globals();
  facts.is_compressed = is_compressed_;
  facts.own_bytes = pickle_storage_;
  return facts;
}

void take_facts(const TorchFile& torch, WeightFile& file) {
  file.container = torch.format();
  file.pickle = torch.facts();
  if (const auto& defect = torch.defect()) file.defects.push_back(*defect);
}

bool TorchFile::has_lost(std::string_view key) const { return !storages_.contains(std::string(key)); }

StoragePtr TorchFile::storage(pickle::Value id) {
  const StorageId wanted = StorageId::parse(id);
  const std::string key(wanted.key);
  if (storages_.empty() && range_.file->is_metered()) prefetch_local_headers();
  auto known = storages_.find(key);
  if (known == storages_.end()) {
    Storage located = zip::locate(range_, storage_entry(key));
    if (!has_crcs_) located.crc.reset();
    located.is_big_endian = is_big_endian_;
    known = storages_.emplace(key, std::make_shared<const Storage>(std::move(located))).first;
  }
  if (known->second->size < wanted.byte_size) {
    truncated("holds only {} of the {} of storage {}", with_commas(known->second->size),
              count_of(wanted.byte_size, "byte"), key);
  }
  return known->second;
}

std::optional<Defect> TorchFile::directory_defect() const {
  const auto defect = [](const std::string& what) {
    return Defect{.message = "has a damaged zip directory, so torch.load " + what, .is_recoverable = true};
  };
  if (std::ranges::any_of(entries_, [](const auto& named) { return named.second.is_elsewhere; }))
    return defect("raises");
  // torch then leaves the entry's memory as it found it.
  if (std::ranges::any_of(entries_, [](const auto& named) { return named.second.is_folder && named.second.size > 0; }))
    return defect("gives wrong values");
  return std::nullopt;
}

void TorchFile::require_storages() const {
  if (format_ != Container::torch_zip || is_torchscript_) return;
  for (const pickle::Value& id : machine_->persistent_ids()) {
    const auto key = id.item(0).string() == "storage" ? id.item(2).string() : std::nullopt;
    limits::name_size.enforce(key.value_or("").size());
    if (key) static_cast<void>(storage_entry(*key));
  }
}

std::vector<StoragePtr> TorchFile::entries_with_crc() const {
  if (!has_crcs_) return {};
  return transformed(
      entries_, [&](const auto& named) { return std::make_shared<const Storage>(zip::locate(range_, named.second)); });
}

void TorchFile::prefetch_local_headers() const {
  std::vector<ByteRange> ranges;
  for (const auto& [name, record] : entries_) ranges.push_back(zip::local_header_range(range_, record));
  range_.file->prefetch(ranges);
}

const zip::Entry* TorchFile::entry(std::string_view name) const {
  const auto found = entries_.find(lower_case(name));
  return found == entries_.end() ? nullptr : &found->second;
}

const zip::Entry& TorchFile::storage_entry(std::string_view key) const {
  const zip::Entry* record = entry(fmt::format("data/{}", key));
  if (record == nullptr) malformed("lacks the storage {}, to which its pickle refers", key);
  return *record;
}

std::string_view TorchFile::load(const Storage& storage) {
  limits::pickle_size.enforce(loaded_size_ = checked_sum(loaded_size_, storage.size));
  if (!storage.deflated_size)
    return loaded_.emplace_back(range_.map(storage.offset - range_.offset, storage.size)).view();
  std::string inflated(storage.size, '\0');
  storage.read(0, inflated);
  return loaded_.emplace_back(std::move(inflated)).view();
}

void TorchFile::read_zip() {
  format_ = Container::torch_zip;
  if (auto entries = zip::read_directory(range_)) {
    read_directory(std::move(*entries));
  } else {
    salvage_zip();
  }
}

void TorchFile::read_directory(std::vector<zip::Entry> entries) {
  // torch takes the prefix from the first entry, and ignores case.
  const std::string prefix =
      entries.empty() ? "" : lower_case(entries[0].name.substr(0, entries[0].name.find('/') + 1));
  const std::string main_name = prefix + "data.pkl";
  std::string repeated;
  std::uint64_t pickle_count = 0;
  entries_.reserve(entries.size());
  for (zip::Entry& record : entries) {
    const std::string name = lower_case(record.name);
    const bool is_main = name == main_name;
    // Every pickle is run, before anything is refused: whichever one a loader picks, its globals are on record.
    if (is_main || is_one_of(base_name(name), {"data.pkl", "constants.pkl"})) {
      limits::zip_pickles.enforce(++pickle_count);
      Storage bytes = zip::locate(range_, record);
      Cursor cursor(load(bytes), "pickle");
      const pickle::Value value = machine_->run(cursor);
      if (is_main) {
        root_ = value;
        has_crcs_ = record.crc != 0;
        if (has_crcs_) pickle_storage_ = std::make_shared<const Storage>(std::move(bytes));
      }
    }
    if (!name.starts_with(prefix)) continue;
    is_compressed_ = is_compressed_ || (record.method != 0 && record.size > 0 && name.starts_with(prefix + "data/"));
    if (!entries_.try_emplace(name.substr(prefix.size()), std::move(record)).second) repeated = name;
  }
  if (prefix.empty() || entry("data.pkl") == nullptr) malformed("is a zip archive, but not one that torch.save wrote");
  if (!repeated.empty()) malformed("holds the zip entry {} twice", repeated);
  is_torchscript_ = entry("constants.pkl") != nullptr;

  const auto text_of = [&](const zip::Entry* record) {
    return record != nullptr ? trim(load(zip::locate(range_, *record))) : "";
  };
  const auto version =
      parse_number(text_of(entry(".data/version") != nullptr ? entry(".data/version") : entry("version")));
  if (!version || *version < 1 || *version > 10) malformed("has no archive version that torch reads");
  const std::string_view byte_order = text_of(entry("byteorder"));
  if (!is_one_of(byte_order, {"", "little", "big"})) malformed("declares an unknown byte order");
  is_big_endian_ = byte_order == "big";
}

std::unordered_map<std::string_view, pickle::Value> TorchFile::ids_by_key() const {
  std::unordered_map<std::string_view, pickle::Value> ids;
  for (const pickle::Value& id : machine_->persistent_ids()) {
    if (id.item(0).string() == "storage") ids.try_emplace(StorageId::parse(id).key, id);
  }
  return ids;
}

void TorchFile::report_lost(std::uint64_t least_size) const {
  if (least_size <= range_.size) truncated("ends before its zip directory");
  truncated("ends at least {} early", count_of(least_size - range_.size, "byte"));
}

// The pickle comes first and gives each storage's size, so what a cut archive has lost can still be told.
void TorchFile::salvage_zip() {
  const zip::LocalHeader first = zip::read_local_header(range_, 0);
  if (!first.is_stored || !first.name.ends_with("/data.pkl") || first.data_offset > range_.size) report_lost(0);
  const std::uint64_t window = std::min(range_.size - first.data_offset,
                                        range_.file->is_metered() ? 8 * limits::mebibyte : limits::pickle_size.most);
  Cursor cursor(load({range_.file, range_.offset + first.data_offset, window, {}, {}}), "pickle");
  root_ = machine_->run(cursor);

  auto awaited = ids_by_key();
  std::uint64_t position = first.data_offset + cursor.position();
  for (std::size_t small_records = 0; small_records < 16;) {
    const std::size_t gap = range_.peek(position, 128).find(zip::entry_signature);
    if (gap == std::string::npos || position + gap + 30 > range_.size) break;
    const zip::LocalHeader header = zip::read_local_header(range_, position + gap);
    position = header.data_offset;
    const auto found = awaited.find(base_name(header.name));
    if (found == awaited.end()) {
      ++small_records;
      continue;
    }
    const std::uint64_t size = StorageId::parse(found->second).byte_size;
    if (checked_sum(position, size) > range_.size) break;
    storages_[std::string(found->first)] =
        std::make_shared<const Storage>(Storage{range_.file, range_.offset + position, size, {}, {}});
    position += size;
    awaited.erase(found);
  }
  for (const auto& [key, id] : awaited) position = checked_sum(position, StorageId::parse(id).byte_size);
  report_lost(position);
}

// The pickles' length is known only once they have run, so the window grows until it holds them.
void TorchFile::read_pickle_stream(const pickle::FoldRecord& fold_record) {
  const std::uint64_t first = fold_record && !range_.file->is_metered() ? limits::pickle_size.most : limits::mebibyte;
  for (std::uint64_t window = first;; window = std::min(window * 12, limits::pickle_size.most)) {
    machine_ = std::make_unique<pickle::Machine>();
    loaded_ = {range_.file->map_to_skim(range_.offset, std::min(window, range_.size))};
    Cursor cursor(loaded_[0].view(), "pickle");
    try {
      root_ = run_first_pickle(*machine_, cursor, window >= range_.size, fold_record);
      if (is_legacy_magic(root_)) {
        format_ = Container::torch_legacy;
        root_ = {};
        machine_->run(cursor);  // the format's version
        machine_->run(cursor);  // facts about the saving machine, which torch ignores
        root_ = machine_->run(cursor);
        const pickle::Value keys = machine_->run(cursor);
        window = range_.size;  // from here on, an early end is the file's own
        return locate_legacy_storages(keys, cursor.position());
      }
      // A program may load several pickles from one file, so the later ones' globals count too.
      while (cursor.position() < range_.size) machine_->run(cursor);
      return;
    } catch (const FormatError& error) {
      if (error.kind() != FormatError::Kind::truncated || window >= range_.size) throw;
      limits::pickle_size.enforce(window + 1);
    }
  }
}

// Each storage is a count of elements and then its bytes, in the order of the last pickle's keys.
void TorchFile::locate_legacy_storages(pickle::Value keys, std::uint64_t position) {
  limits::tensor_count.enforce(keys.items().size());
  const auto ids = ids_by_key();
  std::vector<StorageId> whole;
  std::vector<ByteRange> counts;
  for (const pickle::Value& key : keys.items()) {
    limits::name_size.enforce(key.raw_text().size());
    const auto found = ids.find(key.raw_text());
    if (found == ids.end()) malformed("lists a storage that its pickle never uses");
    const StorageId id = StorageId::parse(found->second);
    const ByteRange count{range_.offset + position, sizeof(std::uint64_t)};
    position = checked_sum(checked_sum(position, count.size), id.byte_size);
    if (position > range_.size) continue;
    whole.push_back(id);
    counts.push_back(count);
  }
  range_.file->prefetch(counts);
  for (std::size_t i = 0; i < whole.size(); ++i) {
    const StorageId& id = whole[i];
    const std::string count = range_.file->peek(counts[i].offset, counts[i].size);
    if (checked_product(Cursor(count, "storage").read<std::uint64_t>(), element_size_of_storage(id.class_name)) !=
        id.byte_size) {
      malformed("gives storage {} another size than its pickle does", id.key);
    }
    storages_[std::string(id.key)] =
        std::make_shared<const Storage>(Storage{range_.file, counts[i].offset + counts[i].size, id.byte_size, {}, {}});
  }
  if (position > range_.size) truncated("ends {} early", count_of(position - range_.size, "byte"));
}

}  // namespace ckpt_doctor
