// Runs a net that takes no inputs, and prints its float outputs.

#include <iostream>

#include "doppio/doppio.h"

int main(int argc, char** argv) try {
  DOPPIO_CHECK(argc == 2, "usage: run_net NET");
  for (const auto& [name, tensor] : doppio::Predictor::Load("", argv[1]).Run({})) {
    std::cout << name << ":";
    for (const float value : tensor.values<float>()) std::cout << " " << value;
    std::cout << "\n";
  }
} catch (const doppio::Error& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
