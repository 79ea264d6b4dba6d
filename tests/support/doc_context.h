// Declarations that the manual's code snippets assume. install_test.sh wraps each snippet in a main
// function.
#pragma once

#include <rote/extend.h>
#include <rote/rote.h>

#include <filesystem>

using namespace rote;  // NOLINT(google-global-names-in-headers): as in the manual.

struct Net : nn::Module {
  nn::Linear line = register_module("line", nn::Linear(4, 3));

  Tensor forward(const Tensor& x) const { return line(x); }
};

inline Net net;
inline const Tensor images = rand({8, 4});
inline const Tensor labels = randint(3, {8});
inline optim::Adam adam(net.parameters());
inline optim::StepLR schedule(adam, 10);
inline data::Loader loader({images, labels}, {.batch_size = 4});
inline Checkpoint checkpoint = Checkpoint().add("net", net);
inline const std::string path = "checkpoint.safetensors";
