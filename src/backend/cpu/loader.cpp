#include "backend/cpu/loader.h"

#include <elf.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <optional>
#include <system_error>
#include <vector>

#include "support/error.h"
#include "support/words.h"

namespace convjit::cpu {
namespace {

constexpr uint64_t kPageBytes = 4096;  // as Arm's adrp counts them
// Every reference that is resolved below reaches this far.
constexpr uint64_t kMaxImageBytes = uint64_t{1} << 27;

#ifdef __aarch64__
constexpr uint16_t kHostMachine = EM_AARCH64;
#else
constexpr uint16_t kHostMachine = EM_X86_64;
#endif

[[noreturn]] void refuse(const std::string& cause) { fail_device("failed to load a kernel: {}", cause); }

std::string_view part(std::string_view bytes, uint64_t offset, uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) refuse("its object file is cut short");
  return bytes.substr(offset, size);
}

template <class T>
T read(std::string_view bytes, uint64_t offset) {
  T value;
  std::memcpy(&value, part(bytes, offset, sizeof(T)).data(), sizeof(T));
  return value;
}

// The 32 bits at offset `from` of the image, once they refer to offset `to`.
uint32_t resolved(uint16_t machine, uint32_t kind, uint32_t word, uint64_t from, uint64_t to) {
  const auto with_field = [&](uint64_t value, int first, int bits) {
    const uint32_t mask = ((1U << bits) - 1) << first;
    return word = (word & ~mask) | (static_cast<uint32_t>(value << first) & mask);
  };
  const auto within_page = [&](int scale) { return with_field(to % kPageBytes >> scale, 10, 12); };
  if (machine == EM_X86_64 && (kind == R_X86_64_PC32 || kind == R_X86_64_PLT32))
    return static_cast<uint32_t>(to - from);
  const uint64_t pages = to / kPageBytes - from / kPageBytes;
  switch (machine == EM_AARCH64 ? kind : R_AARCH64_NONE) {
    case R_AARCH64_PREL32: return static_cast<uint32_t>(to - from);
    case R_AARCH64_CALL26:
    case R_AARCH64_JUMP26: return with_field((to - from) / 4, 0, 26);
    case R_AARCH64_ADR_PREL_PG_HI21: with_field(pages, 29, 2); return with_field(pages / 4, 5, 19);
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC: return within_page(0);
    case R_AARCH64_LDST16_ABS_LO12_NC: return within_page(1);
    case R_AARCH64_LDST32_ABS_LO12_NC: return within_page(2);
    case R_AARCH64_LDST64_ABS_LO12_NC: return within_page(3);
    case R_AARCH64_LDST128_ABS_LO12_NC: return within_page(4);
    default: refuse(format("it has a relocation of kind {}", kind));
  }
}

class Linker {
 public:
  explicit Linker(std::string_view object) : object_(object) {
    const auto header = read<Elf64_Ehdr>(object, 0);
    if (!object.starts_with(ELFMAG) || header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_type != ET_REL)
      refuse("it is no 64-bit ELF object");
    image_.machine = header.e_machine;
    const std::string_view table = part(object, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
    for (size_t at = 0; at < table.size(); at += sizeof(Elf64_Shdr)) add_section(read<Elf64_Shdr>(table, at));
  }

  Image link() && {
    const auto symbols = std::ranges::find(sections_, SHT_SYMTAB, &Section::sh_type);
    if (symbols == sections_.end()) refuse("it has no symbols");
    symbols_ = contents(*symbols);
    names_ = contents(section(symbols->sh_link));
    for (const Section& one : sections_) {
      if (one.sh_type == SHT_RELA) relocate(contents(one), section(one.sh_info));
    }
    for (size_t at = 0; at < symbols_.size(); at += sizeof(Elf64_Sym)) {
      const auto symbol = read<Elf64_Sym>(symbols_, at);
      if (name(symbol) != kEntryName) continue;
      image_.entry = offset_of(symbol);
      if (image_.entry < image_.bytes.size()) return std::move(image_);
    }
    refuse("it has no entry");
  }

 private:
  struct Section : Elf64_Shdr {
    std::optional<uint64_t> start;  // in the image
  };

  void add_section(const Elf64_Shdr& header) {
    Section& added = sections_.emplace_back(Section{header});
    if ((header.sh_flags & SHF_ALLOC) == 0) return;
    if ((header.sh_flags & SHF_WRITE) != 0 || header.sh_addralign > kPageBytes)
      refuse("it has a section that is written, or aligned to more than a page");
    std::string& bytes = image_.bytes;
    const uint64_t alignment = std::max<uint64_t>(header.sh_addralign, 1);
    bytes.resize((bytes.size() + alignment - 1) / alignment * alignment);
    added.start = bytes.size();
    bytes += contents(added);
    if (bytes.size() >= kMaxImageBytes) refuse("it is too large");
  }

  const Section& section(uint64_t number) const {
    if (number >= sections_.size()) refuse("it names a section that it lacks");
    return sections_[number];
  }

  std::string_view contents(const Section& one) const { return part(object_, one.sh_offset, one.sh_size); }

  std::string_view name(const Elf64_Sym& symbol) const {
    const std::string_view rest = names_.substr(std::min<size_t>(symbol.st_name, names_.size()));
    return rest.substr(0, rest.find('\0'));
  }

  uint64_t offset_of(const Elf64_Sym& symbol) const {
    const std::optional<uint64_t> start = section(symbol.st_shndx).start;
    if (!start) refuse(format("it needs {}, which it does not define", quote(name(symbol))));
    return *start + symbol.st_value;
  }

  void relocate(std::string_view relocations, const Section& changed) {
    for (size_t at = 0; changed.start && at < relocations.size(); at += sizeof(Elf64_Rela)) {
      const auto [offset, info, addend] = read<Elf64_Rela>(relocations, at);
      const uint64_t from = *changed.start + offset;
      const uint64_t to =
          offset_of(read<Elf64_Sym>(symbols_, ELF64_R_SYM(info) * sizeof(Elf64_Sym))) + addend;
      const uint32_t word =
          resolved(image_.machine, ELF64_R_TYPE(info), read<uint32_t>(image_.bytes, from), from, to);
      std::memcpy(image_.bytes.data() + from, &word, sizeof word);
    }
  }

  std::string_view object_, symbols_, names_;
  std::vector<Section> sections_;
  Image image_;
};

}  // namespace

Image link_image(std::string_view object) { return Linker(object).link(); }

LoadedObject::LoadedObject(std::string_view object) {
  const Image image = link_image(object);
  if (image.machine != kHostMachine) refuse("it is for another kind of processor");
  const size_t size = image.bytes.size();
  void* const mapped =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (mapped == MAP_FAILED) refuse(std::generic_category().message(errno));
  memory_.reset(static_cast<char*>(mapped), [size](char* memory) { munmap(memory, size); });
  char* const start = memory_.get();
  std::ranges::copy(image.bytes, start);
  if (mprotect(start, size, PROT_READ | PROT_EXEC) != 0)
    refuse("memory cannot be made executable: " + std::generic_category().message(errno));
  __builtin___clear_cache(start, start + size);
  entry_ = reinterpret_cast<Entry>(start + image.entry);
}

}  // namespace convjit::cpu
