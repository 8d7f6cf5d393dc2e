#include "shared_memory.h"

#include <dlfcn.h>
#include <elf.h>

#include <cstring>
#include <fstream>
#include <iterator>
#include <string>

#include "core.h"
#include "simulator.h"

namespace simulator {
namespace {

struct Word {
  const Core* writer = nullptr;
  uint32_t write_stamp = 0;  // the writer's shared_fences
  uint32_t read_phase = 0, atomic_phase = 0;
  int reader = 0;  // in read_phase: a core, or -1 for several
};

struct Variable {
  uintptr_t start;
  size_t bytes;
  std::vector<Word> words;
};

// A declaration leaves no trace at run time, so the sizes come from this library's symbol table.
std::vector<Variable> find_static_locals() {
  Dl_info library;
  dladdr(reinterpret_cast<void*>(&reset_shared), &library);
  std::ifstream file(library.dli_fname, std::ios::binary);
  const std::string image(std::istreambuf_iterator<char>(file), {});
  const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(image.data());
  const auto* const sections = reinterpret_cast<const Elf64_Shdr*>(&image[header.e_shoff]);
  std::vector<Variable> found;
  for (const Elf64_Shdr* table = sections; table < sections + header.e_shnum; ++table) {
    if (table->sh_type != SHT_SYMTAB) continue;
    const auto* const symbols = reinterpret_cast<const Elf64_Sym*>(&image[table->sh_offset]);
    for (size_t index = 0; index < table->sh_size / sizeof *symbols; ++index) {
      const Elf64_Sym& symbol = symbols[index];
      const char* const name = &image[sections[table->sh_link].sh_offset + symbol.st_name];
      if (ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT && std::strncmp(name, "_ZZ", 3) == 0) {
        found.push_back({uintptr_t(library.dli_fbase) + symbol.st_value, symbol.st_size, {}});
      }
    }
  }
  return found;
}

std::vector<Variable> variables = find_static_locals();
std::vector<Variable*> in_use;
uint32_t phase = 1;  // counts barriers

Variable& variable_at(uintptr_t address) {
  for (Variable* variable : in_use) {
    if (address - variable->start < variable->bytes) return *variable;
  }
  for (Variable& variable : variables) {
    if (address - variable.start >= variable.bytes) continue;
    size_t total = variable.bytes;
    for (const Variable* other : in_use) total += other->bytes;
    if (total > kSharedBytes)
      fault("shared memory overflows: %zu of %zu bytes", total, kSharedBytes);
    variable.words.assign((variable.bytes + 3) / 4, Word{});
    in_use.push_back(&variable);
    return variable;
  }
  fault("an access outside local and shared memory");
}

void access_word(Word& word, Access access) {
  const Core& core = *current;
  if (!word.writer && access != Access::kWrite) fault("a read of shared memory before any write");
  const bool unpublished =
      word.writer && word.writer != &core && word.write_stamp >= word.writer->published;
  const bool being_read = word.read_phase == phase && word.reader != core.id;
  if (unpublished || (access != Access::kRead && being_read) ||
      (access != Access::kAtomic && word.atomic_phase == phase)) {
    fault("two cores use shared memory with no fence and barrier between them");
  }
  if (access == Access::kRead) {
    word.reader = being_read ? -1 : core.id;
    word.read_phase = phase;
  } else if (access == Access::kAtomic) {
    word.atomic_phase = phase;
  } else {
    word.writer = &core;
    word.write_stamp = core.shared_fences;
  }
}

}  // namespace

void reset_shared() { in_use.clear(); }

void pass_barrier() { ++phase; }

void access_shared(const void* address, size_t bytes, Access access) {
  Variable& variable = variable_at(uintptr_t(address));
  const size_t offset = uintptr_t(address) - variable.start;
  if (bytes > variable.bytes - offset) fault("an access past the end of a shared variable");
  for (size_t word = offset / 4; word * 4 < offset + bytes; ++word) {
    access_word(variable.words[word], access);
  }
}

unsigned atomicadd(unsigned* word, unsigned value) {
  access_shared(word, sizeof *word, Access::kAtomic);
  return (*word += value) - value;
}

unsigned atomicor(unsigned* word, unsigned value) {
  access_shared(word, sizeof *word, Access::kAtomic);
  const unsigned before = *word;
  *word |= value;
  return before;
}

}  // namespace simulator
