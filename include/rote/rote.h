#pragma once

#include <iostream>

#include "rote/amp.h"
#include "rote/autograd.h"
#include "rote/caches.h"
#include "rote/creation.h"
#include "rote/cuda.h"
#include "rote/data.h"
#include "rote/dlpack.h"
#include "rote/files.h"
#include "rote/functions.h"
#include "rote/grad_mode.h"
#include "rote/indexing.h"
#include "rote/nn/recurrent.h"
#include "rote/nn/transformer.h"
#include "rote/optim.h"
#include "rote/random.h"
#include "rote/schedules.h"
#include "rote/tensor.h"
#include "rote/tuning.h"
