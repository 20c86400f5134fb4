#pragma once

/* The version of these headers, for C and C++. The build reads it from here. */
#define DOPPIO_VERSION "0.1.0"
