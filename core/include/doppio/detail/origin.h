#pragma once

#include <functional>
#include <string>

namespace doppio {

namespace internal {
struct Call;
}

// Which operator of the user's net a node stands for.
struct Origin {
  std::string type, name;
  std::string output;  // Its first output's name, which identifies an operator without a name.
  int position = 0;
  int line = 0;
  // Set by a pass that changes the operator's layout. While an exception from the operator is being
  // handled, it throws the error in the terms of the user's net.
  std::function<void(const internal::Call&)> rethrow{};
};

}  // namespace doppio
