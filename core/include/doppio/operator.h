#pragma once

#include "doppio/detail/buffer.h"
#include "doppio/detail/declaration.h"
#include "doppio/detail/plugin_version.h"
#include "doppio/op_context.h"

// All that an operator's source file needs. An operator is a copyable struct whose members hold its
// arguments, and one instance serves every thread. Each of these functions is optional:
//
//   void Configure(Setup&);           At load: derive members, name unlisted blobs.
//   void Validate() const;            At load, after Configure: check the arguments.
//   void Pack(PackContext&) const;    When the weights change: put them in the kernel's form.
//   void Infer(InferContext&) const;  When the inputs' types change: check them, type the outputs.
//   void Run(OpContext&) const;       Every run.
//
// The framework checks the number and the types of the inputs against the declaration first.
//
//   struct Square {
//     void Infer(InferContext& ctx) const { ctx.SetOutput(0, ctx.InputType(0)); }
//     void Run(OpContext& ctx) const { ... }
//   };
//   DOPPIO_OPERATOR(Square)
//       .Doc("Squares each element.")
//       .Input("X", types::kFloat, "A tensor of any shape.")
//       .Output("Y", "The squares.")
//       .AllowInPlace("X", "Y");

// Declares the operator `Name`, implemented by the struct of that name.
#define DOPPIO_OPERATOR(Name) DOPPIO_OPERATOR_AS(Name, Name{})

// Declares the operator `Name` from a value of any struct, so that one struct can serve several.
#define DOPPIO_OPERATOR_AS(Name, ...) \
  [[maybe_unused]] const auto kDeclarationOf##Name = ::doppio::Declare(#Name, __FILE__, __VA_ARGS__)
