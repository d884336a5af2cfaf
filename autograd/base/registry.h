// A table of definitions by name, which files add to before `main`. There is one for each type.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "glog/logging.h"

namespace weft::autograd {

// `Def` has a `name`. Entries are never removed, so pointers to them stay valid. Thread-safe.
template <typename Def>
class Registry {
 public:
  static Registry& Global() {
    static auto* const kRegistry = new Registry;
    return *kRegistry;
  }

  void Add(Def def) {
    const std::scoped_lock lock(mutex_);
    const std::string name = def.name;
    CHECK(defs_.emplace(name, std::move(def)).second) << name << " is registered twice";
  }

  // Null if there is none.
  const Def* Find(std::string_view name) const {
    const std::scoped_lock lock(mutex_);
    const auto found = defs_.find(name);
    return found == defs_.end() ? nullptr : &found->second;
  }

  // Sorted by name.
  std::vector<const Def*> All() const {
    const std::scoped_lock lock(mutex_);
    std::vector<const Def*> all;
    all.reserve(defs_.size());
    for (const auto& [name, def] : defs_) all.push_back(&def);
    return all;
  }

  // For messages: "gpt2, llama and qwen2".
  std::string Names() const {
    const std::vector<const Def*> all = All();
    std::string names;
    for (const Def* def : all)
      names += (names.empty() ? "" : def == all.back() ? " and " : ", ") + def->name;
    return names;
  }

 private:
  mutable std::mutex mutex_;
  std::map<std::string, Def, std::less<>> defs_;
};

}  // namespace weft::autograd
