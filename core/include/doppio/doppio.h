#pragma once

// All that a program needs to load and run nets.
#include "doppio/limits.h"
#include "doppio/net_file.h"
#include "doppio/predictor.h"
#include "doppio/version.h"
#include "doppio/workspace.h"
