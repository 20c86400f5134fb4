#pragma once

#include <memory>
#include <string>

namespace doppio {

namespace internal {
struct ErrorTranslator;
}

// Which operator of the user's net a node stands for.
struct Origin {
  std::string type, name;
  std::string output;  // Its first output's name, which identifies an operator without a name.
  int position = 0;
  int line = 0;
  // Set by a pass that changes the operator's layout.
  std::shared_ptr<const internal::ErrorTranslator> translator{};
};

}  // namespace doppio
