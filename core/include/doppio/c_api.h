/* Doppio's C99 interface, for C and for languages that call C. Link it with `pkg-config doppio`.
 *
 * - A function that can fail returns a doppio_error, or NULL on success. Free the error. Its
 * results are written through its last parameters, which are NULL after a failure. No exception
 * escapes.
 * - Each handle that a function gives is the caller's, and has a doppio_*_free, which accepts NULL.
 *   No function takes over a handle, and handles may be freed in any order.
 * - Pointers that a getter returns are good while its handle lives. Getters need a valid handle.
 * - Names and paths are UTF-8, and end in a zero byte.
 * - Threads may share a predictor, a tensor and run options. Use any other handle from one thread
 *   at a time. */

#ifndef DOPPIO_C_API_H
#define DOPPIO_C_API_H

#include <stddef.h>
#include <stdint.h>

#include "doppio/version.h"

#if !defined(_WIN32)
#define DOPPIO_C
#elif defined(DOPPIO_BUILDING_C)
#define DOPPIO_C __declspec(dllexport)
#else
#define DOPPIO_C __declspec(dllimport)
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The library's version. That of this header is DOPPIO_VERSION. */
DOPPIO_C const char* doppio_version(void);

/* Errors */

typedef struct doppio_error doppio_error;

typedef enum doppio_code {
  DOPPIO_OK = 0,
  DOPPIO_OTHER = 1,            /* Such as a NULL argument. */
  DOPPIO_INVALID_INPUT = 2,    /* The request's fault. */
  DOPPIO_INVALID_MODEL = 3,    /* A net or its weights are malformed or incomplete. */
  DOPPIO_UNSUPPORTED = 4,      /* This build lacks an operator or a format. */
  DOPPIO_OUT_OF_RESOURCES = 5, /* A retry may succeed. */
  DOPPIO_IO = 6,               /* A file could not be read or written. */
  DOPPIO_CANCELLED = 7         /* The deadline passed, or the run was cancelled. */
} doppio_code;

/* DOPPIO_OK for NULL. */
DOPPIO_C doppio_code doppio_error_code(const doppio_error* error);
DOPPIO_C const char* doppio_error_message(const doppio_error* error);
/* For DOPPIO_INVALID_INPUT, the cause without the server's paths. Otherwise empty. */
DOPPIO_C const char* doppio_error_client_message(const doppio_error* error);
DOPPIO_C void doppio_error_free(doppio_error* error);

/* Tensors: dense, row-major and immutable. */

typedef struct doppio_tensor doppio_tensor;

/* An int32_t that holds one of the numbers below, which are those of Caffe2's TensorProto. */
typedef int32_t doppio_dtype;
enum {
  DOPPIO_UNKNOWN = 0,
  DOPPIO_FLOAT = 1,
  DOPPIO_INT32 = 2,
  DOPPIO_STRING = 4,
  DOPPIO_BOOL = 5, /* One byte, which is 0 or 1. */
  DOPPIO_UINT8 = 6,
  DOPPIO_INT8 = 7,
  DOPPIO_UINT16 = 8,
  DOPPIO_INT16 = 9,
  DOPPIO_INT64 = 10,
  DOPPIO_FLOAT16 = 12,
  DOPPIO_DOUBLE = 13
};

/* real = (integer - zero_point) * scale. */
typedef struct doppio_quantization {
  const float* scales;
  const int32_t* zero_points;
  size_t count; /* Of each: 1, or the size of `axis`. 0 if the tensor is not quantized. */
  int32_t axis; /* -1 if one pair holds for the whole tensor. */
} doppio_quantization;

/* Copies `bytes` bytes, which must be those of the shape. */
DOPPIO_C doppio_error* doppio_tensor_new(doppio_dtype dtype, const int64_t* dims, size_t rank,
                                         const void* data, size_t bytes, doppio_tensor** tensor);
/* The same without a copy. `data` is never written, must be aligned to its elements, and must
 * outlive the tensor and every run that reads it, also from a workspace. */
DOPPIO_C doppio_error* doppio_tensor_borrow(doppio_dtype dtype, const int64_t* dims, size_t rank,
                                            const void* data, size_t bytes, doppio_tensor** tensor);
/* Copies `count` strings, which may hold any bytes. If `lengths` is NULL, they end in a zero. */
DOPPIO_C doppio_error* doppio_tensor_new_strings(const int64_t* dims, size_t rank,
                                                 const char* const* strings, const size_t* lengths,
                                                 size_t count, doppio_tensor** tensor);
/* A quantized tensor that shares the memory of `integers`. The pairs are copied. */
DOPPIO_C doppio_error* doppio_tensor_with_quantization(const doppio_tensor* integers,
                                                       const doppio_quantization* quantization,
                                                       doppio_tensor** tensor);
DOPPIO_C void doppio_tensor_free(doppio_tensor* tensor);

DOPPIO_C doppio_dtype doppio_tensor_dtype(const doppio_tensor* tensor);
DOPPIO_C size_t doppio_tensor_rank(const doppio_tensor* tensor);
DOPPIO_C const int64_t* doppio_tensor_dims(const doppio_tensor* tensor);
/* The number of elements. */
DOPPIO_C size_t doppio_tensor_size(const doppio_tensor* tensor);
/* NULL for strings. */
DOPPIO_C const void* doppio_tensor_data(const doppio_tensor* tensor);
/* Followed by a zero byte. NULL unless the tensor has such a string. `length` may be NULL. */
DOPPIO_C const char* doppio_tensor_string(const doppio_tensor* tensor, size_t index,
                                          size_t* length);
DOPPIO_C doppio_quantization doppio_tensor_quantization(const doppio_tensor* tensor);

/* Options for loading a model or making a workspace. NULL options are the defaults. */

typedef struct doppio_options doppio_options;

DOPPIO_C doppio_error* doppio_options_new(doppio_options** options);
DOPPIO_C void doppio_options_free(doppio_options* options);
DOPPIO_C doppio_error* doppio_options_set_init_net(doppio_options* options, const char* path);
DOPPIO_C doppio_error* doppio_options_add_weights(doppio_options* options, const char* path);
/* Lets the init net's random fills stand in for weights that the files lack. */
DOPPIO_C doppio_error* doppio_options_allow_partial_weights(doppio_options* options);
/* Once any input is named, loading fails if the model needs one that is not. */
DOPPIO_C doppio_error* doppio_options_expect_input(doppio_options* options, const char* name);
/* Once any output is named, the model gives only those. */
DOPPIO_C doppio_error* doppio_options_add_output(doppio_options* options, const char* name);
/* Makes a pool that all users of these options share. `threads` counts the caller. */
DOPPIO_C doppio_error* doppio_options_set_threads(doppio_options* options, int32_t threads);
DOPPIO_C doppio_error* doppio_options_set_seed(doppio_options* options, uint64_t seed);

/* Loads a shared library of operators. Call it while no other thread loads a model. */
DOPPIO_C doppio_error* doppio_load_plugin(const char* path);

/* A deadline and a way to cancel, for one request. NULL run options have neither. */

typedef struct doppio_run_options doppio_run_options;

/* The deadline is `timeout_us` microseconds from now. A negative timeout is none. */
DOPPIO_C doppio_error* doppio_run_options_new(int64_t timeout_us, doppio_run_options** options);
/* From any thread. Runs that have these options, now or later, end with DOPPIO_CANCELLED. */
DOPPIO_C void doppio_run_options_cancel(doppio_run_options* options);
DOPPIO_C void doppio_run_options_free(doppio_run_options* options);

/* Workspaces: named blobs, as in Caffe2. */

typedef struct doppio_workspace doppio_workspace;

/* Of the options, only the threads and the seed apply. */
DOPPIO_C doppio_error* doppio_workspace_new(const doppio_options* options,
                                            doppio_workspace** workspace);
DOPPIO_C void doppio_workspace_free(doppio_workspace* workspace);
/* Neither copies the values. A fetched tensor keeps its values through later runs. */
DOPPIO_C doppio_error* doppio_workspace_feed(doppio_workspace* workspace, const char* name,
                                             const doppio_tensor* tensor);
DOPPIO_C doppio_error* doppio_workspace_fetch(const doppio_workspace* workspace, const char* name,
                                              doppio_tensor** tensor);
/* `net` is the content of a text or binary NetDef. A created net is kept under its name. */
DOPPIO_C doppio_error* doppio_workspace_run_net_once(doppio_workspace* workspace, const void* net,
                                                     size_t bytes);
DOPPIO_C doppio_error* doppio_workspace_create_net(doppio_workspace* workspace, const void* net,
                                                   size_t bytes);
DOPPIO_C doppio_error* doppio_workspace_run_net(doppio_workspace* workspace, const char* name,
                                                const doppio_run_options* options);

/* Predictors: a compiled net with frozen weights. */

typedef struct doppio_predictor doppio_predictor;

/* What is known about an input or an output. */
typedef struct doppio_spec {
  const char* name;
  const int64_t* dims; /* -1 for a dimension that is free or not known. */
  int64_t id_limit;    /* An input that indexes tables must hold ids below it. Otherwise -1. */
  int32_t rank;        /* -1 if it is not known. */
  doppio_dtype dtype;
  uint32_t dtypes; /* All that an input may have, as bits `1 << dtype`. 0 if that is not known. */
  int32_t quantized;
} doppio_spec;

/* `path` is a text or binary net, an exported predictor or an ONNX model. */
DOPPIO_C doppio_error* doppio_predictor_load(const char* path, const doppio_options* options,
                                             doppio_predictor** predictor);
DOPPIO_C void doppio_predictor_free(doppio_predictor* predictor);

/* The signature: arrays of `*count` specs. */
DOPPIO_C const doppio_spec* doppio_predictor_inputs(const doppio_predictor* predictor,
                                                    size_t* count);
DOPPIO_C const doppio_spec* doppio_predictor_outputs(const doppio_predictor* predictor,
                                                     size_t* count);

/* Writes a new tensor for each output, in the signature's order, or NULL for an output that is no
 * tensor. `output_count` must be the number of the model's outputs. */
DOPPIO_C doppio_error* doppio_predictor_run(const doppio_predictor* predictor,
                                            const char* const* names,
                                            const doppio_tensor* const* inputs, size_t input_count,
                                            const doppio_run_options* options,
                                            doppio_tensor** outputs, size_t output_count);

/* The quicker way: a workspace for each thread, in which each request feeds all inputs. */
DOPPIO_C doppio_error* doppio_predictor_new_workspace(const doppio_predictor* predictor,
                                                      doppio_workspace** workspace);
DOPPIO_C doppio_error* doppio_predictor_run_in(const doppio_predictor* predictor,
                                               doppio_workspace* workspace,
                                               const doppio_run_options* options);

#ifdef __cplusplus
}
#endif

#endif
