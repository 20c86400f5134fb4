#include "doppio/doppio.h"

int main() {
  doppio::Workspace workspace;
  workspace.Feed("x", doppio::Tensor::From<float>({-3, 7}, {2}));
  workspace.RunNetOnce(
      doppio::ParseNet("op { type: 'Clip' input: 'x' output: 'y' arg { name: 'max' f: 6 } }"));
  const auto y = workspace.Fetch("y").values<float>();
  return y[0] == -3 && y[1] == 6 ? 0 : 1;
}
