// For adding ops, kernels, cached methods and backends from outside the library.
#pragma once

#include "rote/extend/backend.h"
#include "rote/extend/builtin_attrs.h"
#include "rote/extend/cached_method.h"
#include "rote/extend/call.h"
#include "rote/extend/dispatch_mode.h"
#include "rote/extend/function.h"
#include "rote/extend/op.h"
#include "rote/extend/parallel.h"
#include "rote/rote.h"
