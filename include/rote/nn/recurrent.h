// Recurrent layers. An omitted initial state defaults to zeros.
#pragma once

#include "rote/nn/module.h"

#pragma GCC visibility push(default)
namespace rote::nn {

enum class Recurrence : std::uint8_t { RNN, GRU, LSTM };

/// An LSTM's state is the pair (hidden state, cell state).
template <Recurrence Kind>
using RecurrentState = std::conditional_t<Kind == Recurrence::LSTM, TensorPair, Tensor>;

struct CellWeights {
  Tensor weight_ih, weight_hh, bias_ih, bias_hh;
};

struct CellOptions {
  bool bias = true;
  bool relu = false;  ///< For an RNN, instead of tanh.
};

template <Recurrence Kind>
struct Cell : Callable<Cell<Kind>>, CellWeights {
  Cell(int64_t input_size, int64_t hidden_size, const CellOptions& settings = {});
  RecurrentState<Kind> forward(const Tensor& input, const RecurrentState<Kind>& state = {}) const;

  CellOptions options;
};

struct RecurrentOptions {
  int64_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;
  bool bidirectional = false;
  bool relu = false;  ///< For an RNN, instead of tanh.
};

template <Recurrence Kind>
struct Recurrent : Callable<Recurrent<Kind>> {
  Recurrent(int64_t input_size, int64_t hidden_size, const RecurrentOptions& settings = {});
  /// Returns the outputs and the final state. With `lengths`, one per sequence, later time steps
  /// are padding: they do not update the state, and their outputs are zeros.
  std::tuple<Tensor, RecurrentState<Kind>> forward(const Tensor& input,
                                                   const RecurrentState<Kind>& state = {},
                                                   const Tensor& lengths = {}) const;

  RecurrentOptions options;
  std::vector<CellWeights> cells;  ///< By layer, and then by direction.
};

using RNNCell = Cell<Recurrence::RNN>;
using GRUCell = Cell<Recurrence::GRU>;
using LSTMCell = Cell<Recurrence::LSTM>;
using RNN = Recurrent<Recurrence::RNN>;
using GRU = Recurrent<Recurrence::GRU>;
using LSTM = Recurrent<Recurrence::LSTM>;

}  // namespace rote::nn
#pragma GCC visibility pop
