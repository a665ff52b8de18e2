// A map that keeps only what was used most recently. The caller does the locking.
#pragma once

#include <list>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

namespace convjit {

template <class Value>
class Recent {
 public:
  explicit Recent(size_t capacity) : capacity_(capacity) {}

  // Returns null if there is none. Finding counts as a use.
  Value* find(const std::string& key) {
    const auto found = places_.find(key);
    if (found == places_.end()) return nullptr;
    order_.splice(order_.begin(), order_, found->second);
    return &found->second->second;
  }

  // `key` must be new. Returns the value that had to go, so that the caller can destroy it outside its lock.
  std::optional<Value> insert(const std::string& key, Value value) {
    order_.emplace_front(key, std::move(value));
    places_[key] = order_.begin();
    if (order_.size() <= capacity_) return std::nullopt;
    std::optional<Value> oldest = std::move(order_.back().second);
    erase(order_.back().first);
    return oldest;
  }

  void erase(const std::string& key) {
    const auto found = places_.find(key);
    if (found == places_.end()) return;
    const auto place = found->second;
    places_.erase(found);
    order_.erase(place);
  }

 private:
  using Order = std::list<std::pair<std::string, Value>>;  // the latest first

  size_t capacity_;
  Order order_;
  std::unordered_map<std::string, typename Order::iterator> places_;
};

}  // namespace convjit
