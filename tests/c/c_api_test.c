/* The C interface, from C99. */

#include "doppio/c_api.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RANKER DOPPIO_SOURCE_DIR "/examples/service/ranker"

#define EXPECT(condition) Expect((condition), #condition, __LINE__)
#define OK(call) ExpectCode((call), DOPPIO_OK, "", __LINE__)
#define FAILS(call, code, text) ExpectCode((call), (code), (text), __LINE__)

static void Expect(int holds, const char* what, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, line, what);
  exit(1);
}

static void ExpectCode(doppio_error* error, doppio_code code, const char* text, int line) {
  const char* message = doppio_error_message(error);
  Expect(doppio_error_code(error) == code, error ? message : "there is no error", line);
  Expect(text[0] == 0 || strstr(message, text) != NULL, message, line);
  doppio_error_free(error);
}

static doppio_tensor* Ints(int32_t value) {
  const int64_t one = 1;
  doppio_tensor* tensor;
  OK(doppio_tensor_new(DOPPIO_INT32, &one, 1, &value, sizeof value, &tensor));
  return tensor;
}

static float First(const doppio_tensor* tensor) {
  return *(const float*)doppio_tensor_data(tensor);
}

static doppio_predictor* LoadRanker(void) {
  doppio_options* options;
  doppio_predictor* ranker;
  OK(doppio_options_new(&options));
  OK(doppio_options_set_threads(options, 2));
  OK(doppio_options_set_init_net(options, RANKER "_init.pbtxt"));
  OK(doppio_predictor_load(RANKER ".pbtxt", options, &ranker));
  doppio_options_free(options);
  return ranker;
}

static void GivesTheSignature(const doppio_predictor* ranker) {
  size_t count;
  const doppio_spec* specs = doppio_predictor_inputs(ranker, &count);
  EXPECT(count == 5 && strcmp(specs[0].name, "dense") == 0 && specs[0].dtype == DOPPIO_FLOAT);
  EXPECT(specs[0].rank == 2 && specs[0].dims[0] == -1 && specs[0].dims[1] == 13);
  EXPECT(specs[0].id_limit == -1 && specs[1].id_limit == 10000);
  EXPECT(specs[1].dtypes == (1U << DOPPIO_INT32 | 1U << DOPPIO_INT64));
  specs = doppio_predictor_outputs(ranker, &count);
  EXPECT(count == 1 && strcmp(specs[0].name, "scores") == 0 && specs[0].dims[1] == 1);
}

static void RunsBothWaysAndReportsEachFailure(const doppio_predictor* ranker) {
  const char* names[] = {"dense", "history_ids", "history_lengths", "item_ids", "item_lengths"};
  const float features[13] = {1, 2};
  const int64_t dims[] = {1, 13};
  doppio_tensor *dense, *one = Ints(1), *too_large = Ints(10000), *scores, *fetched;
  OK(doppio_tensor_borrow(DOPPIO_FLOAT, dims, 2, features, sizeof features, &dense));
  EXPECT(doppio_tensor_data(dense) == features);
  const doppio_tensor* inputs[] = {dense, one, one, one, one};
  OK(doppio_predictor_run(ranker, names, inputs, 5, NULL, &scores, 1));
  EXPECT(doppio_tensor_size(scores) == 1 && First(scores) > 0 && First(scores) < 1);

  doppio_workspace* workspace;
  OK(doppio_predictor_new_workspace(ranker, &workspace));
  for (int i = 0; i < 5; ++i) OK(doppio_workspace_feed(workspace, names[i], inputs[i]));
  OK(doppio_predictor_run_in(ranker, workspace, NULL));
  OK(doppio_workspace_fetch(workspace, "scores", &fetched));
  OK(doppio_workspace_feed(workspace, "dense", dense));
  FAILS(doppio_predictor_run_in(ranker, workspace, NULL), DOPPIO_INVALID_INPUT, "earlier request");
  doppio_workspace_free(workspace);
  EXPECT(First(fetched) == First(scores));
  doppio_tensor_free(fetched);
  doppio_tensor_free(scores);

  doppio_run_options *late, *patient;
  OK(doppio_run_options_new(0, &late));
  OK(doppio_run_options_new(INT64_MAX, &patient));
  FAILS(doppio_predictor_run(ranker, names, inputs, 5, late, &scores, 1), DOPPIO_CANCELLED, "");
  EXPECT(scores == NULL);
  OK(doppio_predictor_run(ranker, names, inputs, 5, patient, &scores, 1));
  doppio_tensor_free(scores);
  doppio_run_options_cancel(patient);
  FAILS(doppio_predictor_run(ranker, names, inputs, 5, patient, &scores, 1), DOPPIO_CANCELLED, "");
  doppio_run_options_free(late);
  doppio_run_options_free(patient);

  FAILS(doppio_predictor_run(ranker, names, inputs, 4, NULL, &scores, 1), DOPPIO_INVALID_INPUT,
        "item_lengths");
  FAILS(doppio_predictor_run(ranker, names, inputs, 5, NULL, NULL, 0), DOPPIO_OTHER, "1 outputs");
  FAILS(doppio_predictor_run(NULL, names, inputs, 5, NULL, &scores, 1), DOPPIO_OTHER, "NULL");
  inputs[1] = too_large;
  doppio_error* error = doppio_predictor_run(ranker, names, inputs, 5, NULL, &scores, 1);
  EXPECT(strstr(doppio_error_client_message(error), "10000") != NULL);
  EXPECT(strstr(doppio_error_client_message(error), "pbtxt") == NULL);
  FAILS(error, DOPPIO_INVALID_INPUT, "ranker.pbtxt");
  doppio_tensor_free(dense);
  doppio_tensor_free(one);
  doppio_tensor_free(too_large);
}

static void LoadingFailsWithTheRightCode(void) {
  doppio_options* options;
  doppio_predictor* predictor;
  FAILS(doppio_predictor_load(RANKER ".absent", NULL, &predictor), DOPPIO_IO, "ranker.absent");
  EXPECT(predictor == NULL);
  OK(doppio_options_new(&options));
  OK(doppio_options_expect_input(options, "dense"));
  FAILS(doppio_predictor_load(RANKER ".pbtxt", options, &predictor), DOPPIO_INVALID_MODEL,
        "bottom_w");
  doppio_options_free(options);
  FAILS(doppio_load_plugin(RANKER ".pbtxt"), DOPPIO_UNSUPPORTED, "plugin");
}

static void CarriesStringsAndQuantizedTensors(void) {
  const char* net =
      "name: 'n' op { type: 'Copy' input: 'words' output: 'copy' }"
      "op { type: 'Int8Dequantize' input: 'codes' output: 'reals' }";
  const char *unknown = "op { type: 'Unknown' output: 'y' }", *strings[] = {"a\0b", NULL};
  const size_t lengths[] = {3, 0};
  const int64_t two = 2;
  const uint8_t bytes[] = {14, 10};
  const float scale = 0.5F;
  const int32_t zero_point = 10;
  const doppio_quantization pair = {&scale, &zero_point, 1, -1};
  doppio_tensor *words, *integers, *codes, *result;
  OK(doppio_tensor_new_strings(&two, 1, strings, lengths, 2, &words));
  OK(doppio_tensor_new(DOPPIO_UINT8, &two, 1, bytes, 2, &integers));
  OK(doppio_tensor_with_quantization(integers, &pair, &codes));
  EXPECT(doppio_tensor_quantization(integers).count == 0);
  doppio_tensor_free(integers);
  EXPECT(doppio_tensor_quantization(codes).zero_points[0] == 10);
  FAILS(doppio_tensor_with_quantization(words, &pair, &result), DOPPIO_INVALID_INPUT, "");

  doppio_workspace* workspace;
  OK(doppio_workspace_new(NULL, &workspace));
  OK(doppio_workspace_feed(workspace, "words", words));
  OK(doppio_workspace_feed(workspace, "codes", codes));
  doppio_tensor_free(words);
  doppio_tensor_free(codes);
  OK(doppio_workspace_create_net(workspace, net, strlen(net)));
  OK(doppio_workspace_run_net(workspace, "n", NULL));
  OK(doppio_workspace_fetch(workspace, "reals", &result));
  EXPECT(First(result) == 2 && doppio_tensor_string(result, 0, NULL) == NULL);
  doppio_tensor_free(result);
  OK(doppio_workspace_fetch(workspace, "copy", &result));
  size_t length;
  EXPECT(memcmp(doppio_tensor_string(result, 0, &length), "a\0b", 4) == 0 && length == 3);
  EXPECT(doppio_tensor_dtype(result) == DOPPIO_STRING && doppio_tensor_rank(result) == 1);
  EXPECT(doppio_tensor_dims(result)[0] == 2 && doppio_tensor_string(result, 2, NULL) == NULL);
  doppio_tensor_free(result);
  FAILS(doppio_workspace_run_net_once(workspace, unknown, strlen(unknown)), DOPPIO_UNSUPPORTED,
        "Unknown");
  FAILS(doppio_workspace_run_net_once(workspace, "op {", 4), DOPPIO_INVALID_MODEL, "");
  doppio_workspace_free(workspace);
}

static void RefusesBadTensors(void) {
  const int64_t dims[] = {2, -1}, huge[] = {INT64_MAX, INT64_MAX};
  const float data[3] = {0};
  const uint8_t flags[] = {1, 2};
  doppio_tensor* tensor;
  FAILS(doppio_tensor_new(DOPPIO_FLOAT, dims, 1, data, 4, &tensor), DOPPIO_INVALID_INPUT, "8 bytes");
  FAILS(doppio_tensor_new(DOPPIO_FLOAT, dims, 2, data, 8, &tensor), DOPPIO_INVALID_INPUT, "-1");
  FAILS(doppio_tensor_new(99, dims, 1, data, 8, &tensor), DOPPIO_INVALID_INPUT, "99");
  FAILS(doppio_tensor_new(DOPPIO_BOOL, dims, 1, flags, 2, &tensor), DOPPIO_INVALID_INPUT, "0 or 1");
  FAILS(doppio_tensor_borrow(DOPPIO_FLOAT, dims, 1, (const char*)data + 1, 8, &tensor),
        DOPPIO_INVALID_INPUT, "aligned");
  doppio_error* error = doppio_tensor_new(DOPPIO_FLOAT, huge, 2, data, 4, &tensor);
  EXPECT(error != NULL && tensor == NULL);
  doppio_error_free(error);
}

int main(void) {
  EXPECT(strcmp(doppio_version(), DOPPIO_VERSION) == 0);
  doppio_predictor* ranker = LoadRanker();
  GivesTheSignature(ranker);
  RunsBothWaysAndReportsEachFailure(ranker);
  doppio_predictor_free(ranker);
  LoadingFailsWithTheRightCode();
  CarriesStringsAndQuantizedTensors();
  RefusesBadTensors();
  puts("passed");
  return 0;
}
