// An op for each update in ops/optim/optimizer_formulas.h.
#include "base/fail.h"
#include "ops/rules.h"

namespace rote {
namespace {

const AttributeOptions kRunTime = {.affects = Affects::Values};

template <class Inference>
std::size_t get_parameter_count(const Inference& inference) {
  return inference.template attrs<StepAttrs>().count;
}

// The inputs are each parameter, its gradient and its states, and then each master copy.
void define_step(const std::string& name, std::size_t states) {
  const std::size_t stride = 2 + states;
  define_op(name + "_step", "An optimizer's update of any number of parameters, in one pass.")
      .inputs_from([=](AttrsRef attrs) {
        Arguments inputs;
        for (std::int64_t i = 0; i < attrs.as<StepAttrs>().count; ++i) {
          inputs.push_back({formatted("parameter{}", i), "A parameter.", {.mutated = true}});
          inputs.push_back({formatted("grad{}", i), "The parameter's gradient."});
          for (std::size_t k = 0; k < states; ++k)
            inputs.push_back({formatted("state{}_{}", i, k),
                              "An optimizer state of the parameter, in at least float32.",
                              {.mutated = true}});
        }
        for (std::int64_t i = 0; i < attrs.as<StepAttrs>().count; ++i)
          inputs.push_back({formatted("master{}", i),
                            "The float32 master copy of a 16-bit parameter; pass all or none.",
                            {.optional = true, .mutated = true}});
        return inputs;
      })
      .outputs_from([](AttrsRef) { return Arguments(); })
      .attribute(&StepAttrs::count, "count", "The number of parameters.",
                 {.min = 1, .max = 1 << 20})
      .attribute(&StepAttrs::step_size, "step_size",
                 "The learning rate, after any decay or bias correction.", kRunTime)
      .attribute(&StepAttrs::grad_sign, "grad_sign",
                 "Multiplies the gradient: -1 to maximize, otherwise 1.", kRunTime)
      .attribute(&StepAttrs::weight_decay, "weight_decay",
                 "The L2 penalty: grad += weight_decay * parameter.", kRunTime)
      .attribute(&StepAttrs::weight_decay_factor, "weight_decay_factor",
                 "Multiplies the parameter: 1 - lr * weight_decay for AdamW.", kRunTime)
      .attribute(&StepAttrs::one_minus_beta1, "one_minus_beta1",
                 "The weight of grad in the first moment; 1 - dampening for SGD.", kRunTime)
      .attribute(&StepAttrs::one_minus_beta2, "one_minus_beta2",
                 "The weight of grad^2 in the second moment; 1 for Adagrad.", kRunTime)
      .attribute(&StepAttrs::beta2, "beta2",
                 "The decay rate of the second moment; alpha for RMSprop.", kRunTime)
      .attribute(&StepAttrs::inv_bias_correction2_sqrt, "inv_bias_correction2_sqrt",
                 "1 / sqrt(1 - beta2^step), which multiplies the square root of the second moment.",
                 kRunTime)
      .attribute(&StepAttrs::eps, "eps", "Added to the denominator.", kRunTime)
      .attribute(&StepAttrs::momentum, "momentum", "The decay rate of the momentum buffer.",
                 kRunTime)
      .attribute(&StepAttrs::nesterov, "nesterov", "Enables Nesterov momentum.", kRunTime)
      .dtype([=](const TypeInference& types) {
        const std::size_t first_master = get_parameter_count(types) * stride;
        const PartialDtype dtype = *types.input(0);
        for (std::size_t i = 0; i < first_master; ++i) {
          if (i % stride < 2) unify(types.input(0), types.input(i), "the dtypes differ");
          else if (dtype) types.input(i).set(get_opmath_dtype(*dtype));
        }
        for (std::size_t i = first_master; i < first_master + get_parameter_count(types); ++i) {
          if (types.has_input(i) != types.has_input(first_master))
            fail("either all parameters or none must have a master copy");
          if (!types.has_input(i)) continue;
          if (dtype && element_size(*dtype) != 2)
            fail("only a 16-bit parameter has a master copy, not a {} one", *dtype);
          types.input(i).set(kFloat32, "a master copy must be float32");
        }
      })
      .shape([=](const ShapeInference& shapes) {
        const std::size_t first_master = get_parameter_count(shapes) * stride;
        for (std::size_t i = 0; i < shapes.input_count(); ++i) {
          const std::size_t parameter = i < first_master ? i / stride : i - first_master;
          if (shapes.has_input(i)) unify(shapes.input(parameter * stride), shapes.input(i));
        }
      });
}

[[maybe_unused]] const bool kDefined = [] {
#define ROTE_DEFINE(name, states) define_step(#name, states);
  ROTE_UPDATES(ROTE_DEFINE)
#undef ROTE_DEFINE
  return true;
}();

}  // namespace
}  // namespace rote
