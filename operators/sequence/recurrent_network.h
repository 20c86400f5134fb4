#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/nested/nested_nets.h"

namespace doppio {

// Runs a step net once for each row of its first input. Passes rewrite the members that Configure
// derives.
struct RecurrentNetwork {
  // In step t, a blob of the step net is `rows` rows, from t + offset on, of a state's buffer or of
  // one of the operator's inputs.
  struct Window {
    int link = 0;  // In `nets`.
    int state = -1, input = -1;
    int64_t offset = 0, rows = 1;
  };
  // An output is the rows of a state's buffer from `offset` on, counted from the end if negative.
  struct Alias {
    int output = 0, state = 0;
    int64_t offset = 0;
  };

  const Argument* step_net = nullptr;
  std::vector<std::string> recurrent_states, link_internal, link_external, alias_src, alias_dst;
  std::vector<int64_t> initial_inputs, link_offset, link_window, alias_offset;
  std::string timestep = "timestep";

  NestedNets nets;
  std::vector<Window> windows;
  std::vector<Alias> aliases;
  int timestep_link = 0;
  int scratch_output = -1;  // Where Caffe2 keeps workspaces for the gradient. It stays empty.

  void Configure(Setup& setup);
  void Pack(PackContext& ctx) const { nets.Compile(ctx); }
  void Infer(InferContext& ctx) const;
  void Run(OpContext& ctx) const;

 private:
  int StateNamed(const std::string& name) const;
  void LoadStepNet(Setup& setup);
  void ConfigureAliases(Setup& setup);
};

}  // namespace doppio
